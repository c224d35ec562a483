// On a GPU whose kernels compute nothing, "auto" must take the stock graph, and say why.
#include <adm.h>

#include <iostream>
#include <string_view>

#include "cuda/gpu.h"

namespace adm::cuda {

class Broken final : public Gpu {
public:
    int multiprocessors() const override { return 132; }
    std::function<void()> record(const std::vector<SideBySide>&) const override {
        return [] {};
    }
};

std::unique_ptr<Gpu> open_gpu(const std::string&, int) { return std::make_unique<Broken>(); }
std::string driver_trouble() { return ""; }

}  // namespace adm::cuda

int main(int argc, char** argv) {
    adm_model* model = nullptr;
    adm_model_info info{.size = sizeof info};
    if (argc != 2 || adm_model_load(argv[1], nullptr, &model) != ADM_OK) return 1;
    adm_model_describe(model, &info);
    std::cout << info.kernels << ": " << info.note << "\n";
    const bool holds =
        std::string_view(info.kernels) == "portable" &&
        std::string_view(info.note).find("differs from the CPU's") != std::string::npos;
    adm_model_free(model);
    return holds ? 0 : 1;
}
