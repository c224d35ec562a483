#pragma once

#include <adm.h>

#include <span>
#include <string>

#include "base/turns.h"
#include "base/vectorised.h"
#include "networks/network.h"
#include "sampling/denoiser.h"

// What the C API's handle stands for: a file's network, on a back end. Each pass takes its turn.
struct adm_model {
    adm_model(const adm::GgufFile::Place& place, const adm::BackendChoice& choice);

    adm_model_info describe() const;
    double prepare(const adm::Shape& shape, bool for_gradient);
    // Through `network`, the encoder or the decoder. The others give up their activations.
    void forward(adm::Network& which, const adm::Inputs& inputs, float* out,
                 const adm::KeepGoing& keep_going);
    void gradient(const adm::Inputs& inputs, float* out, const adm::KeepGoing& keep_going);
    void pull_back(const adm::Inputs& inputs, const adm::Planes& cotangent, float* out,
                   const adm::KeepGoing& keep_going);

    // Refuses a condition, or a small picture in its place, that the model cannot take.
    void check_condition(const adm::Planes& condition, const adm::Planes& low_res) const;
    const char* fitting_use() const;  // for a message that refuses another
    void require_diffusion() const;
    void require_finite(std::span<const float> result) const;

    adm::GgufFile file;
    adm::ModelConfig config;
    const adm::Parameterisation* parameterisation;  // null for a classifier
    adm::Schedule schedule;
    adm::Backend backend;
    adm::Weights weights;
    adm::Network network;
    std::optional<adm::Network> encoder;
    std::optional<adm::Network> decoder;
    const adm::Network* latest = &network;  // that made a pass
    std::vector<float> codes;               // [channel][code]
    std::string checksum;
    adm::Turns running;
};

namespace adm {

// `count` is the number of images that these must serve; a single one serves any number.
Planes planes_of(const adm_images& images, Index count, const char* name);
void require_capacity(std::span<float> out, Index floats);

}  // namespace adm
