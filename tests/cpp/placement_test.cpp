// Runs a whole network once on a device, and prints how many of its nodes lay in host memory.
#include <iostream>
#include <vector>

#include "api/model.h"

int main(int argc, char** argv) try {
    if (argc != 3) return 2;
    adm_model model(argv[1], {.device = argv[2]});
    const adm::ModelConfig& config = model.config;
    const bool classifier = config.kind == adm::Kind::classifier;
    const std::vector<float> x(config.image.size(), 0.5F);
    const std::vector<float> timesteps{500};
    const std::vector<int32_t> labels(classifier || config.unet.class_count > 0 ? 1 : 0);
    adm::Inputs inputs{{config.image, x.data()}, timesteps, labels};
    if (config.kind == adm::Kind::upsampler) inputs.low_res = inputs.x;
    std::vector<float> out(2 * x.size());
    (model.network.*(classifier ? &adm::Network::gradient : &adm::Network::forward))(
        inputs, out.data(), {});
    std::cout << model.network.nodes_in_host_memory() << "\n";
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
