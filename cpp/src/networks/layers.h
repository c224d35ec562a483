// The blocks that guided-diffusion's networks are made of.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "file/config.h"
#include "operations/operations.h"

namespace adm {

// What all blocks of one network share.
struct Scope {
    Operations& ops;
    const UnetConfig& config;
    Image embedding;  // of the timestep and label, after SiLU
};

enum class Resize : uint8_t { none, down, up };

// [timestep][cosines, sines]. It is computed on the host, where no back end can round it.
std::vector<float> sinusoids(const UnetConfig& config, std::span<const float> timesteps);

// `labels` is null for a network without classes.
Image embed(Operations& ops, const UnetConfig& config, Image sinusoid, ggml_tensor* labels);

Image residual_block(const Scope& scope, const Layer& layer, Image x, Index channels,
                     Resize resize = Resize::none);
Image attention_block(const Scope& scope, const Layer& layer, Image x, Index heads,
                      bool normalised = true);

}  // namespace adm
