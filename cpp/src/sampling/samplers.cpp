#include "sampling/samplers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "sampling/spectrum.h"

namespace adm {
namespace {

// From the level t to the level s, with alpha for the signal and sigma for the noise, as in
// Kingma et al. 2021.
struct Step {
    double alpha_t;
    double sigma_t;
    double alpha_s;
    double sigma_s;

    Step(const Walk& w, size_t i)
        : alpha_t(w.levels[i].signal),
          sigma_t(w.levels[i].noise),
          alpha_s(w.levels[i + 1].signal),
          sigma_s(w.levels[i + 1].noise) {}

    bool is_last() const { return sigma_s == 0; }
    double ratio() const { return sigma_s / alpha_s * alpha_t / sigma_t; }  // exp(-h)
    // The change of sigma, in the scale of the level s.
    double length() const { return sigma_s - alpha_s * sigma_t / alpha_t; }
    double beta() const { return sigma_t * sigma_t * (1 - ratio() * ratio()); }
    double posterior_variance() const { return sigma_s * sigma_s * (1 - ratio() * ratio()); }

    // alpha_s x0 + kept * eps + fresh * z, where eps = (x - alpha_t x0) / sigma_t.
    Images toward(const Images& x0, const Images& x, double kept, double fresh = 0,
                  const Images& z = {}) const {
        return sum((alpha_s - kept / sigma_t * alpha_t) * x0, kept / sigma_t * x, fresh * z);
    }
};

Images noise_in(const Images& x, const Images& x0, const Level& level) {
    return sum(1 / level.noise * x, -level.signal / level.noise * x0);
}

// The log variance of a DDPM step is offset + slope * the network's variance channel.
std::pair<double, double> log_variance(const Walk& w, size_t i) {
    const Step step(w, i);
    // The last step's posterior variance is 0, so guided-diffusion takes that of the step before.
    // That step adds no noise, but guidance is still weighted by its variance.
    const Step clipped(w, step.is_last() && i > 0 ? i - 1 : i);
    const double small = std::log(clipped.is_last() ? step.beta() : clipped.posterior_variance());
    const double large = std::log(step.beta());
    switch (w.variance) {
        case Variance::fixed_small:
            return {std::log(step.posterior_variance()), 0};
        case Variance::fixed_large:
            return {step.is_last() ? small : large, 0};
        case Variance::learned:
            return {0, 1};
        default:  // -1 means small, and 1 means large
            return {(large + small) / 2, (large - small) / 2};
    }
}

// Ho et al. 2020, equation 7, with the variances of Nichol and Dhariwal 2021, equation 15. Guidance
// shifts the mean: Dhariwal and Nichol 2021, algorithm 1.
Images ddpm(const Walk& w, Images x) {
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        const auto [x0, output, size, gradient] = w.denoise(x, w.levels[i]);
        const auto [offset, slope] = log_variance(w, i);
        const double fixed = std::exp(offset / 2);
        Images z = step.is_last() ? Images(x.size(), 0) : w.draw();
        for (size_t first = 0; first < z.size(); first += size) {
            for (size_t j = first; j < first + size; ++j) {
                const double deviation =
                    slope == 0 ? fixed : std::exp((offset + slope * output[first + size + j]) / 2);
                z[j] = static_cast<float>(
                    deviation * (z[j] + (gradient.empty() ? 0 : deviation * gradient[j])));
            }
        }
        x = step.toward(x0, x, step.sigma_s * step.ratio(), 1, z);
    }
    return x;
}

// Song et al. 2021, equations 12 and 16.
Images ddim(const Walk& w, Images x) {
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        const Images x0 = w.denoise(x, w.levels[i]).x0;
        const double fresh = w.eta > 0 ? w.eta * std::sqrt(step.posterior_variance()) : 0;
        const double kept = std::sqrt(std::max(step.sigma_s * step.sigma_s - fresh * fresh, 0.0));
        x = step.toward(x0, x, kept, fresh, fresh > 0 ? w.draw() : Images{});
    }
    return x;
}

// Lu et al. 2022, algorithm 2. The last step is infinitely long in log SNR, so it stays of first
// order, as the first must.
Images dpmpp2m(const Walk& w, Images x) {
    Images x0_before;
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        Images x0 = w.denoise(x, w.levels[i]).x0;
        double reach = 0;  // 1 / 2r
        if (i > 0 && !step.is_last())
            reach = std::log(step.ratio()) / std::log(Step(w, i - 1).ratio()) / 2;
        x = step.toward(sum((1 + reach) * x0, -reach * x0_before), x, step.sigma_s);
        x0_before = std::move(x0);
    }
    return x;
}

// Zhang and Chen 2023, iPNDM: Adams-Bashforth steps along the noise, whose weights take no heed of
// the steps' lengths. A high order is unstable over few steps.
Images ipndm(const Walk& w, Images x) {
    constexpr std::array<std::array<double, 4>, 4> weights{{
        {1},
        {3.0 / 2, -1.0 / 2},
        {23.0 / 12, -16.0 / 12, 5.0 / 12},
        {55.0 / 24, -59.0 / 24, 37.0 / 24, -9.0 / 24},
    }};
    const size_t order = w.passes() >= 15 ? 4 : (w.passes() >= 7 ? 3 : 2);
    std::array<Images, 4> eps;  // the newest first
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        Images x0 = w.denoise(x, w.levels[i]).x0;
        if (step.is_last()) return x0;
        std::rotate(eps.begin(), eps.end() - 1, eps.end());
        eps[0] = noise_in(x, x0, w.levels[i]);
        const auto [b0, b1, b2, b3] = weights.at(std::min(i, order - 1));
        // What it adds to a step of first order. The first may start from no signal at all.
        const double h = i == 0 ? 0 : step.length();
        x = sum(1 * step.toward(x0, x, step.sigma_s), h * (b0 - 1) * eps[0], h * b1 * eps[1],
                h * b2 * eps[2], h * b3 * eps[3]);
    }
    return x;
}

// Karras et al. 2022, algorithm 1.
Images heun(const Walk& w, Images x) {
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        Images x0 = w.denoise(x, w.levels[i]).x0;
        if (step.is_last()) return x0;
        const Images next = step.toward(x0, x, step.sigma_s);
        const Images eps_next =
            noise_in(next, w.denoise(next, w.levels[i + 1]).x0, w.levels[i + 1]);
        const double h = step.alpha_t == 0 ? 0 : step.length();
        x = sum(1 * next, h / 2 * eps_next, -h / 2 * noise_in(x, x0, w.levels[i]));
    }
    return x;
}

// Song et al. 2023, algorithm 1. The estimate still has the model's least noise.
Images consistency(const Walk& w, Images x) {
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        Images x0 = w.denoise(x, w.levels[i]).x0;
        if (step.is_last()) return x0;
        const double left = step.alpha_s * w.least_sigma;
        const double fresh = std::sqrt(std::max(step.sigma_s * step.sigma_s - left * left, 0.0));
        x = sum(step.alpha_s * x0, fresh * w.draw());
    }
    return x;
}

// Each state, and at last the image, is a weighted sum of the noise, a flat picture and the
// estimates.
Images fitted(const Walk& w, Images x) {
    const Spectrum spectrum(w.model->image, w.model->diffusion.fitted);
    std::vector terms{spectrum.of(x), spectrum.of(Images(x.size(), 1))};
    for (const Level& level : w.levels) {
        x = spectrum.image_of(spectrum.mixed(terms));
        if (level.noise > 0)
            terms.push_back(spectrum.of(w.denoise(sum(level.signal * x), level).x0));
    }
    return x;
}

// Wang, Yu and Zhang 2023, equations 13 and 17, in their DDIM form: DDNM, and with noise in the
// measurement DDNM+.
Images null_space_step(const Walk& w, const Step& step, const Images& x, const Images& x0,
                       Images& corrections) {
    const Measurement& m = w.measurement;
    const double sigma = step.sigma_s;
    const double kept = sigma * std::sqrt(1 - w.eta * w.eta);
    const Images z = w.eta > 0 && !step.is_last() ? w.draw() : Images{};
    Images noise =
        sum(kept / step.sigma_t * x, -kept / step.sigma_t * step.alpha_t * x0, sigma * w.eta * z);

    // The measurement brings noise of its own into the range space, where it counts toward the
    // step's. Once it would be more than that, the measurement is trusted only in part.
    const double brought = step.alpha_s * m.noise[0] * std::sqrt(m.a->redundancy());
    const double lambda = brought <= sigma ? 1 : kept / brought;
    const double gamma =
        brought <= sigma ? std::sqrt(sigma * sigma - brought * brought) : sigma * w.eta;
    if (brought > 0) noise = sum(1 * noise, 1 * m.projected(sum(-1 * noise, gamma * z)));
    const Images fitted = sum(1 * x0, -lambda * m.projected(x0), lambda * m.lifted());
    if (w.memory == 0 || brought > 0 || step.is_last())
        return sum(step.alpha_s * fitted, 1 * noise);
    // Like the dual variable of ADMM, they insist on what the denoiser keeps smoothing away.
    corrections = sum(w.memory * fitted, -w.memory * x0, w.memory * corrections);
    return sum(step.alpha_s * fitted, 1 * noise, step.alpha_s * corrections);
}

// Its repeats are their time travel, one step back.
Images ddnm(const Walk& w, Images x) {
    Images corrections;
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        for (Index repeat = 0; repeat < (step.is_last() ? 1 : w.repeats); ++repeat) {
            if (repeat > 0)
                x = sum(step.alpha_t / step.alpha_s * x, std::sqrt(step.beta()) * w.draw());
            x = null_space_step(w, step, x, w.denoise(x, w.levels[i]).x0, corrections);
        }
    }
    return x;
}

// Zhu et al. 2023, algorithm 1, where eta^2 is their zeta.
Images diffpir(const Walk& w, Images x) {
    constexpr double lambda = 2;
    const LinearOperator& a = *w.measurement.a;
    const Shape shape = a.inner().shape(a.canvas.batch, a.canvas.channels);
    Images fit(a.canvas.size(), 0);  // whose margin carries on from step to step
    for (size_t i = 0; i + 1 < w.levels.size(); ++i) {
        const Step step(w, i);
        const double weight = lambda * std::pow(step.alpha_t / step.sigma_t, 2);
        paste({shape, w.denoise(x, w.levels[i]).x0.data()}, a.inner(), a.canvas, fit.data());
        fit = w.measurement.reconciled(fit, weight);
        const Images x0 = cut_out({a.canvas, fit.data()}, a.inner(), shape.batch);
        const double fresh = w.eta * step.sigma_s;
        x = step.toward(x0, x, std::sqrt(1 - w.eta * w.eta) * step.sigma_s, fresh,
                        fresh > 0 ? w.draw() : Images{});
    }
    return x;
}

// docs/sampling.md has the measurements behind the steps.
// clang-format off
constexpr std::array<Sampler, 8> samplers{{
    {"ddpm", ddpm, even_levels, 50, Sampler::by_itself, Sampler::impossible},
    {"ddim", ddim, even_levels, 50, Sampler::after_clipping, Sampler::plain, true},
    {"dpmpp2m", dpmpp2m, even_levels_ending_early, 30, Sampler::then_clipped, Sampler::corrected},
    {"ipndm", ipndm, linear_time_levels, 15, Sampler::then_clipped, Sampler::corrected},
    {"euler", ddim, euler_levels, 50, Sampler::then_clipped, Sampler::plain},  // DDIM's step
    {"heun", heun, karras_levels, 18, Sampler::then_clipped, Sampler::corrected, false, 2},
    {"consistency", consistency, consistency_levels, 2, Sampler::then_clipped, Sampler::impossible, false, 1, true},
    {"fitted", fitted, fitted_levels, 1, Sampler::then_clipped, Sampler::corrected},
}};
// clang-format on

}  // namespace

constexpr const Sampler& fitted_sampler = samplers.back();
constexpr Sampler null_space_sampler{
    "ddnm", ddnm, even_levels, 50, Sampler::then_clipped, Sampler::impossible, true};
constexpr Sampler proximal_sampler{
    "diffpir", diffpir, linear_time_levels, 25, Sampler::then_clipped, Sampler::impossible, true};
constexpr Sampler denoising_sampler{
    "ddim", ddim, even_levels, 1, Sampler::then_clipped, Sampler::impossible, true};

void calm(Walk& w) {
    w.eta = 1;
    w.memory = 0.6;
    w.draw = [draw = std::move(w.draw), before = Images{}]() mutable {
        if (!before.empty()) return sum(-1 * std::exchange(before, Images{}));
        before = draw();
        return before;
    };
}

std::string sampler_names() {
    std::string names;
    for (const Sampler& sampler : samplers) names += join(names.empty() ? "" : ",", sampler.name);
    return names;
}

const Sampler* find_sampler(std::string_view name) {
    const auto found = std::ranges::find(samplers, name, &Sampler::name);
    return found == samplers.end() ? nullptr : &*found;
}

const Sampler& sampler_named(std::string_view name) {
    const Sampler* found = find_sampler(name);
    if (found == nullptr)
        fail(Fault::argument, "unknown sampler '", name, "'; use one of ", sampler_names());
    return *found;
}

}  // namespace adm
