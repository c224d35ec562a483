// The blocks that guided-diffusion's networks are made of.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "file/config.h"
#include "operations/operations.h"

namespace adm {

// The backward functions of the blocks that have been built, in their order. Each takes the
// gradient of its block's result, and gives that of the block's input.
using Tape = std::vector<std::function<Image(Image)>>;

// What all blocks of one network share.
struct Scope {
    Operations& ops;
    const UnetConfig& config;
    Image embedding;       // of the timestep and label, after SiLU
    Tape* tape = nullptr;  // only where a gradient is wanted

    void record(Tape::value_type backward) const {
        if (tape != nullptr) tape->push_back(std::move(backward));
    }
};

enum class Resize : uint8_t { none, down, up };

// [timestep][cosines, sines]. It is computed on the host, where no back end can round it.
std::vector<float> sinusoids(const UnetConfig& config, std::span<const float> timesteps);

// `labels` is null for a network without classes.
Image embed(Operations& ops, const UnetConfig& config, Image sinusoid, ggml_tensor* labels);

Image conv_layer(const Scope& scope, const Layer& layer, Image x, const Conv& options);
Image norm_layer(const Scope& scope, const Layer& layer, Image x);  // with SiLU
// No gradient is carried back through Resize::up, which no classifier has.
Image residual_block(const Scope& scope, const Layer& layer, Image x, Index channels,
                     Resize resize = Resize::none);
Image attention_block(const Scope& scope, const Layer& layer, Image x, Index heads,
                      bool normalised = true);

}  // namespace adm
