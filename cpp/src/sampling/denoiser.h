// The one question that samplers ask of any model: given x = signal * image + noise * z, what was
// the image? Guidance and clipping each wrap a denoiser.
#pragma once

#include <functional>
#include <span>

#include "sampling/images.h"
#include "sampling/schedule.h"

namespace adm {

struct Estimate {
    Images x0;
    Images output;  // the network's: for each image its prediction, and then any variance
    size_t image_size;
    Images gradient;  // of the guidance, if there is any
};

using Denoiser = std::function<Estimate(const Images& x, const Level& level)>;

// F, with a time for each image. For each image it gives the prediction, and then any variance.
using Predictor = std::function<Images(const Images& input, std::span<const float> times)>;

// With a level for each image.
Estimate estimate(const Predictor& network, const Schedule& schedule, const Images& x,
                  std::span<const Level> levels);

// From F's input, its times and a cotangent of its prediction, to that of its input.
using Pullback = std::function<Images(const Images& input, std::span<const float> times,
                                      const Images& cotangent)>;

// d <cotangent, estimate(...).x0> / dx
Images pull_back_estimate(const Pullback& network, const Schedule& schedule, const Images& x,
                          std::span<const Level> levels, const Images& cotangent);

using Gradient = std::function<Images(const Images& x, const Level& level)>;

Denoiser with_gradient(Denoiser inner, Gradient gradient);
// Moves the estimate by its gradient: Dhariwal and Nichol 2021, algorithm 2.
Denoiser guided(Denoiser inner);
Denoiser clipped(Denoiser inner);  // to [-1, 1]

}  // namespace adm
