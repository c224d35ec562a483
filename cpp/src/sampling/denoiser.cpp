#include "sampling/denoiser.h"

#include <algorithm>
#include <utility>

#include "base/vectorised.h"

namespace adm {

namespace {

using Coefficients = Parameterisation::Coefficients;

// Each image, times this coefficient of its own level.
Images scaled(const Images& x, const Schedule& schedule, std::span<const Level> levels,
              double Coefficients::* which) {
    const size_t size = x.size() / levels.size();
    Images result(x.size());
    for (size_t image = 0; image < levels.size(); ++image) {
        const Term term{schedule.coefficients(levels[image]).*which, {&x[image * size], size}};
        add_up({&term, 1}, {&result[image * size], size});
    }
    return result;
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
    Estimate found{.x0 = scaled(x, schedule, levels, &Coefficients::input), .image_size = size};
    const Images& out = found.output = network(found.x0, times_of(levels));
    const size_t stride = out.size() / levels.size();
    for (size_t image = 0; image < levels.size(); ++image) {
        const Coefficients c = schedule.coefficients(levels[image]);
        const float* f = &out[image * stride];
        add_up(std::array{Term{c.skip, {&x[image * size], size}}, Term{c.output, {f, size}}},
               {&found.x0[image * size], size});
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
        vectorised([values = std::span(found.x0)] {
            for (float& value : values) value = std::clamp(value, -1.0F, 1.0F);
        });
        return found;
    };
}

}  // namespace adm
