// Which of the training timesteps a run visits, and the noise level at each.
#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "file/config.h"

namespace adm {

struct Step {
    float timestep;         // as the network sees it
    double alpha_bar;       // the share of the signal's variance that is left
    double next_alpha_bar;  // where the step leads; 1 after the last

    double signal() const { return std::sqrt(alpha_bar); }
    double sigma() const { return std::sqrt(1 - alpha_bar); }
    bool is_last() const { return next_alpha_bar == 1; }
    double beta() const { return 1 - alpha_bar / next_alpha_bar; }
    double posterior_variance() const { return beta() * (1 - next_alpha_bar) / (1 - alpha_bar); }
};

// Ascending indices into the `total` training steps.
std::vector<Index> spread_timesteps(Index total, Index count);
// The same, but stopping a stride short of the noisiest, as "ddimN" does where N divides the total.
std::vector<Index> strided_timesteps(Index total, Index count);
// From guided-diffusion's timestep_respacing: "250", "10,20,30" or "ddim25".
std::vector<Index> respace_timesteps(Index total, std::string_view respacing);

// The steps in the order in which they are taken, the noisiest first.
std::vector<Step> make_schedule(const DiffusionConfig& config, const std::vector<Index>& timesteps);

// The same way, from the image to the noisiest step's input.
std::vector<Step> reversed(const std::vector<Step>& steps);

}  // namespace adm
