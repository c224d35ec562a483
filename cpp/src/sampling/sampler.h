// The reverse diffusion process. It knows the networks only as callables.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "sampling/degradation.h"
#include "sampling/noise.h"
#include "sampling/schedule.h"

namespace adm {

// Users choose among the first three. The task decides on the others.
enum class Sampler : uint8_t { ddpm, ddim, dpmpp2m, null_space, inversion };

Sampler sampler_named(std::string_view name);
const char* name_of(Sampler sampler);

struct Process {
    const DiffusionConfig* config;
    std::vector<Step> steps;
    Sampler sampler;
    Variance variance;       // of DDPM's steps
    double eta = 0;          // the share of fresh noise, for DDIM and the null-space sampler
    double noise_level = 0;  // the standard deviation of a measurement's noise
    Index repeats = 1;       // of each step but the last, with noise added back in between

    Index passes() const { return steps.empty() ? 0 : (std::ssize(steps) - 1) * repeats + 1; }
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

// What `Batch::images` holds at first.
enum class Start : uint8_t {
    nothing,  // noise is drawn
    state,    // the first step's input: noise, or for an inversion the image
    image,    // a clean image, to which the first step's share of noise is added
};

struct Batch {
    std::span<float> images;
    std::span<Noise> noise;                     // one generator for each image
    std::span<const Degradation> degradations;  // one for each image, for the null-space sampler
    Start start;
};

void sample(const Process& process, const Networks& networks, const Batch& batch,
            const std::function<void()>& after_pass);

}  // namespace adm
