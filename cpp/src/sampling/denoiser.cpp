#include "sampling/denoiser.h"

#include <algorithm>
#include <utility>

namespace adm {

using Coefficients = Parameterisation::Coefficients;

Estimate estimate(const Predictor& network, const Schedule& schedule, const Images& x,
                  std::span<const Level> levels) {
    const size_t size = x.size() / levels.size();
    Estimate found{Images(x.size())};
    std::vector<float> times;
    for (const Level& level : levels) {
        const Coefficients c = schedule.coefficients(level);
        for (size_t i = times.size() * size; i < (times.size() + 1) * size; ++i)
            found.x0[i] = static_cast<float>(c.input * x[i]);
        times.push_back(level.timestep);
    }
    const Images out = network(found.x0, times);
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
