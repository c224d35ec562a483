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

enum class Sampler : uint8_t { ddpm, ddim, dpmpp2m };

Sampler sampler_named(std::string_view name);
const char* name_of(Sampler sampler);

struct Process {
    const DiffusionConfig* config;
    std::vector<Step> steps;
    Sampler sampler;
    double eta;  // DDIM's share of fresh noise
};

// Fills `out` for the whole batch.
using BatchFunction =
    std::function<void(std::span<const float> x, float timestep, std::span<float> out)>;

struct Networks {
    BatchFunction predict;  // for each image: the prediction, and then the variance channels
    bool has_variance_channels;
    BatchFunction gradient;  // of the classifier's log probability; empty without guidance
    double guidance_scale;
};

// Samples one image for each generator into `images`, calling `after_step` as it goes.
void sample(const Process& process, const Networks& networks, std::span<Noise> noise,
            std::span<float> images, const std::function<void()>& after_step);

}  // namespace adm
