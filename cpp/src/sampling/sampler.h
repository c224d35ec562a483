// The reverse diffusion process. It knows the network only as a callable.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "sampling/noise.h"
#include "sampling/schedule.h"

namespace adm {

enum class Sampler : uint8_t { ddpm, ddim };

Sampler sampler_named(std::string_view name);
const char* name_of(Sampler sampler);

struct Process {
    const DiffusionConfig* config;
    std::vector<Step> steps;
    Sampler sampler;
    double eta;  // DDIM's share of fresh noise
};

// Fills `out` for the whole batch: for each image its prediction, then any variance channels.
using Network = std::function<void(std::span<const float> x, float timestep, std::span<float> out)>;

// Samples one image for each generator into `images`, calling `after_step` as it goes.
void sample(const Process& process, const Network& network, std::span<Noise> noise,
            std::span<float> images, const std::function<void()>& after_step);

}  // namespace adm
