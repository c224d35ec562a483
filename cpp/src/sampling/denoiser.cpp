#include "sampling/denoiser.h"

#include <algorithm>
#include <utility>

namespace adm {

namespace {

using Coefficients = Parameterisation::Coefficients;

// Each image, times this coefficient of its own level.
Images scaled(Images x, const Schedule& schedule, std::span<const Level> levels,
              double Coefficients::* which) {
    const size_t size = x.size() / levels.size();
    for (size_t image = 0; image < levels.size(); ++image) {
        const double factor = schedule.coefficients(levels[image]).*which;
        for (float& value : std::span(&x[image * size], size))
            value = static_cast<float>(factor * value);
    }
    return x;
}

std::vector<float> times_of(std::span<const Level> levels) {
    std::vector<float> times;
    for (const Level& level : levels) times.push_back(level.timestep);
    return times;
}

}  // namespace

Estimate estimate(const Predictor& network, const Schedule& schedule, const Images& x,
                  std::span<const Level> levels) {
    const size_t size = x.size() / levels.size();
    Estimate found{scaled(x, schedule, levels, &Coefficients::input)};
    const Images out = network(found.x0, times_of(levels));
    const size_t stride = out.size() / levels.size();
    for (size_t image = 0; image < levels.size(); ++image) {
        const Coefficients c = schedule.coefficients(levels[image]);
        const float* f = &out[image * stride];
        for (size_t i = 0, at = image * size; i < size; ++i, ++at)
            found.x0[at] = static_cast<float>(c.skip * x[at] + c.output * f[i]);
        found.variance.insert(found.variance.end(), f + size, f + stride);
    }
    return found;
}

Images pull_back_estimate(const Pullback& network, const Schedule& schedule, const Images& x,
                          std::span<const Level> levels, const Images& cotangent) {
    const auto by = [&](auto which, const Images& values) {
        return scaled(values, schedule, levels, which);
    };
    const Images through = network(by(&Coefficients::input, x), times_of(levels),
                                   by(&Coefficients::output, cotangent));
    return sum(1 * by(&Coefficients::skip, cotangent), 1 * by(&Coefficients::input, through));
}

Denoiser with_gradient(Denoiser inner, Gradient gradient) {
    return [inner = std::move(inner), gradient = std::move(gradient)](const Images& x,
                                                                      const Level& level) {
        Estimate found = inner(x, level);
        found.gradient = gradient(x, level);
        return found;
    };
}

Denoiser guided(Denoiser inner) {
    return [inner = std::move(inner)](const Images& x, const Level& level) {
        Estimate found = inner(x, level);
        found.x0 = sum(1 * found.x0, level.noise * level.sigma() * found.gradient);
        return found;
    };
}

Denoiser clipped(Denoiser inner) {
    return [inner = std::move(inner)](const Images& x, const Level& level) {
        Estimate found = inner(x, level);
        for (float& value : found.x0) value = std::clamp(value, -1.0F, 1.0F);
        return found;
    };
}

}  // namespace adm
