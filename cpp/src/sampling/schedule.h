#pragma once

#include <vector>

#include "sampling/parameterisation.h"

namespace adm {

// The levels that a model was trained on, and what its network is told at each. Every level that
// this gives has signal^2 + noise^2 = 1.
class Schedule {
public:
    // Without a parameterisation, as for a classifier, it is empty.
    Schedule(const DiffusionConfig& config, const Parameterisation* parameterisation);

    const DiffusionConfig& config() const { return *config_; }
    const Parameterisation& parameterisation() const { return *parameterisation_; }
    bool is_continuous() const { return levels_.empty(); }
    Index steps() const { return std::ssize(levels_); }
    const Level& at_step(Index step) const { return levels_[step]; }
    // Between two steps, the timestep is interpolated in log sigma. Beyond them it is the nearest.
    Level at_sigma(double sigma) const;
    Level at(double signal, double noise) const;  // of a continuous model, in any scale
    const std::vector<double>& sigmas() const { return sigmas_; }  // of the steps, ascending
    double least_sigma() const { return is_continuous() ? config_->sigma_min : sigmas_.front(); }
    double greatest_sigma() const { return is_continuous() ? config_->sigma_max : sigmas_.back(); }
    Parameterisation::Coefficients coefficients(const Level& level) const {
        return parameterisation_->at(level, *config_);
    }

private:
    const DiffusionConfig* config_;
    const Parameterisation* parameterisation_;
    std::vector<Level> levels_;
    std::vector<double> sigmas_;
};

}  // namespace adm
