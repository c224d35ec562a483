#include "sampling/schedule.h"

#include <algorithm>
#include <cmath>

namespace adm {

Schedule::Schedule(const DiffusionConfig& config, const Parameterisation* parameterisation)
    : config_(&config), parameterisation_(parameterisation) {
    double alpha_bar = 1;
    for (const double beta : config.betas) {
        alpha_bar *= 1 - beta;
        const size_t step = levels_.size();
        const float time = config.timesteps.empty() ? static_cast<float>(step)
                                                    : static_cast<float>(config.timesteps[step]);
        levels_.push_back(
            {std::sqrt(alpha_bar), std::sqrt(1 - alpha_bar), time * config.timestep_scale});
        sigmas_.push_back(levels_.back().sigma());
    }
}

Level Schedule::at(double signal, double noise) const {
    Level level{signal / std::hypot(signal, noise), noise / std::hypot(signal, noise)};
    level.timestep = static_cast<float>(config_->timestep_scale * parameterisation_->time(level));
    return level;
}

Level Schedule::at_sigma(double sigma) const {
    if (!(sigma >= 0 && std::isfinite(sigma)))
        fail(Fault::argument, "a sigma is ", sigma, "; use finite numbers, from 0 up");
    if (is_continuous()) return at(1, sigma);
    const Index above = std::ranges::lower_bound(sigmas_, sigma) - sigmas_.begin();
    const Level& low = levels_[std::max<Index>(above - 1, 0)];
    const Level& high = levels_[std::min(above, steps() - 1)];
    const double share =
        &low == &high ? 0 : std::log(sigma / low.sigma()) / std::log(high.sigma() / low.sigma());
    const double size = std::hypot(1, sigma);
    return {1 / size, sigma / size,
            static_cast<float>(std::lerp(low.timestep, high.timestep, share))};
}

}  // namespace adm
