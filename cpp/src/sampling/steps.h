// One step of each sampler, for one image. x_t = signal x_0 + sigma eps.
// `before` is the step that was taken last, or null at the start.
#pragma once

#include <span>

#include "sampling/degradation.h"
#include "sampling/schedule.h"

namespace adm {

struct Frame {
    std::span<float> x;               // replaced by the next, less noisy image
    std::span<const float> x0;        // the estimate of the clean image
    std::span<const float> variance;  // the network's variance channels, if it has them
    std::span<const float> gradient;  // of the classifier, times its scale; empty without one
    std::span<const float> noise;     // zeros where the step adds none
};

// What the network's prediction says of the clean image.
void estimate_x0(Prediction kind, const Step& step, std::span<const float> x,
                 std::span<const float> prediction, std::span<float> x0);

// Guidance for the samplers that follow the score: Dhariwal and Nichol 2021, algorithm 2.
void guide_x0(const Step& step, std::span<const float> gradient, std::span<float> x0);

// Ho et al. 2020, with the variances of Nichol and Dhariwal 2021. Guidance shifts the mean.
void ddpm_step(const Step& step, const Step* before, Variance variance, const Frame& frame);

// Song et al. 2021, equation 12. With an eta of 0 the step may also lead toward the noise.
void ddim_step(const Step& step, double eta, const Frame& frame);

// Lu et al. 2022, algorithm 2. `x0_before` is the estimate of the step before.
void dpmpp2m_step(const Step& step, const Step* before, std::span<const float> x0_before,
                  const Frame& frame);

// DDNM: Wang, Yu and Zhang 2023, in its DDIM form. With noise in the measurement it is their DDNM+.
void null_space_step(const Step& step, double eta, const Degradation& degradation,
                     double noise_level, const Frame& frame);

// The forward process: x keeps this share of its variance, and `noise` makes up the rest.
void add_noise(double kept, std::span<const float> noise, std::span<float> x);

}  // namespace adm
