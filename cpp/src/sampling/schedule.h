// Which of the training timesteps a run visits, and the noise level at each.
#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "file/config.h"

namespace adm {

// x = signal * image + noise * z, for unit noise z. As a pair, no level divides by zero.
struct Level {
    double signal = 1;
    double noise = 0;
    float timestep = 0;  // as a network that was trained on whole steps sees it

    double sigma() const { return noise / signal; }
};

// The levels that a model was trained on. Each has signal^2 + noise^2 = 1.
class Schedule {
public:
    explicit Schedule(const DiffusionConfig& config);

    Index steps() const { return std::ssize(levels_); }
    const Level& at_step(Index step) const { return levels_[step]; }
    // Between two steps, the timestep is interpolated in log sigma. Beyond them it is the nearest.
    Level at_sigma(double sigma) const;
    const std::vector<double>& sigmas() const { return sigmas_; }  // ascending

private:
    std::vector<Level> levels_;
    std::vector<double> sigmas_;
};

// Ascending indices into the `total` training steps.
std::vector<Index> spread_timesteps(Index total, Index count);
// The same, but stopping a stride short of the noisiest, as "ddimN" does where N divides the total.
std::vector<Index> strided_timesteps(Index total, Index count);
// From guided-diffusion's timestep_respacing: "250", "10,20,30" or "ddim25".
std::vector<Index> respace_timesteps(Index total, std::string_view respacing);

// Ways to choose a run's levels, from the noisiest down and without the clean one.
using Spacing = std::vector<Level> (*)(const Schedule& schedule, Index count);
std::vector<Level> at_steps(const Schedule& schedule, const std::vector<Index>& ascending);
std::vector<Level> even_levels(const Schedule& schedule, Index count);
// The same, but a short run ends above the lowest level, with a step of first order.
std::vector<Level> even_levels_ending_early(const Schedule& schedule, Index count);
// The same noise for any model, whatever its training schedule, and denser toward the end.
std::vector<Level> fitted_levels(const Schedule& schedule, Index count);

}  // namespace adm
