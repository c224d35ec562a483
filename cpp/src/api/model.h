#pragma once

#include <adm.h>

#include <span>
#include <string>

#include "base/turns.h"
#include "networks/network.h"

// What the C API's handle stands for: a file's network, on a back end.
struct adm_model {
    adm_model(const std::string& path, const adm::BackendChoice& choice);

    adm_model_info describe() const;
    void forward(const adm_batch& batch, std::span<float> out);
    void gradient(const adm_batch& batch, std::span<float> out);

    adm::GgufFile file;
    adm::ModelConfig config;
    adm::Backend backend;
    adm::Network network;
    std::string checksum;
    adm::Turns running;
};

namespace adm {

// `count` is the number of images that these must serve; a single one serves any number.
Planes planes_of(const adm_images& images, Index count, const char* name);
void require_capacity(std::span<float> out, Index floats);

}  // namespace adm
