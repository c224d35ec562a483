// Symbols follow Ho et al. 2020 (DDPM) and Song et al. 2021 (DDIM): x_t = signal x_0 + sigma eps.
#include "sampling/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace adm {
namespace {

constexpr std::array<const char*, 2> sampler_names{"ddpm", "ddim"};

// One image during one step.
struct Frame {
    std::span<float> x;
    std::span<const float> prediction;
    std::span<const float> variance;  // empty unless the network learned it
    std::span<const float> noise;     // zeros where the step adds none
};

// The network's estimate of x_0, and the noise which that estimate implies.
class Estimator {
public:
    Estimator(const DiffusionConfig& config, const Step& step)
        : config_(&config), signal_(std::sqrt(step.alpha_bar)), sigma_(std::sqrt(1 - step.alpha_bar)) {}

    double x0(double x, double prediction) const {
        const bool direct = config_->prediction == Prediction::xstart;
        const double value = direct ? prediction : (x - sigma_ * prediction) / signal_;
        return config_->clip_denoised ? std::clamp(value, -1.0, 1.0) : value;
    }
    double eps(double x, double x0) const { return (x - signal_ * x0) / sigma_; }

private:
    const DiffusionConfig* config_;
    double signal_;
    double sigma_;
};

// The log variance of a DDPM step, as a function of the network's variance channel.
class LogVariance {
public:
    LogVariance(Variance kind, const Step& step) {
        const double large = std::log(step.beta());
        // The last step's posterior variance is 0, and it adds no noise whatever stands here.
        const double small = step.next_alpha_bar < 1 ? std::log(step.posterior_variance()) : large;
        if (kind == Variance::fixed_small) offset_ = small;
        if (kind == Variance::fixed_large) offset_ = large;
        if (kind == Variance::learned) slope_ = 1;
        if (kind == Variance::learned_range) {  // -1 means small and 1 means large
            offset_ = (large + small) / 2;
            slope_ = (large - small) / 2;
        }
    }

    double at(const Frame& frame, size_t i) const {
        return frame.variance.empty() ? offset_ : offset_ + slope_ * frame.variance[i];
    }

private:
    double offset_ = 0;
    double slope_ = 0;
};

void ddpm_step(const Process& process, const Step& step, const Frame& frame) {
    const Estimator estimate(*process.config, step);
    const LogVariance log_variance(process.config->variance, step);
    const double of_x0 = step.beta() * std::sqrt(step.next_alpha_bar) / (1 - step.alpha_bar);
    const double of_x = (1 - step.next_alpha_bar) * std::sqrt(1 - step.beta()) / (1 - step.alpha_bar);
    for (size_t i = 0; i < frame.x.size(); ++i) {
        const double x = frame.x[i];
        const double mean = of_x0 * estimate.x0(x, frame.prediction[i]) + of_x * x;
        frame.x[i] = static_cast<float>(mean + std::exp(log_variance.at(frame, i) / 2) * frame.noise[i]);
    }
}

void ddim_step(const Process& process, const Step& step, const Frame& frame) {
    const Estimator estimate(*process.config, step);
    const double of_noise = process.eta * std::sqrt(step.posterior_variance());
    const double of_x0 = std::sqrt(step.next_alpha_bar);
    const double of_eps = std::sqrt(std::max(1 - step.next_alpha_bar - of_noise * of_noise, 0.0));
    for (size_t i = 0; i < frame.x.size(); ++i) {
        const double x = frame.x[i];
        const double x0 = estimate.x0(x, frame.prediction[i]);
        frame.x[i] = static_cast<float>(of_x0 * x0 + of_eps * estimate.eps(x, x0) + of_noise * frame.noise[i]);
    }
}

void require_finite(std::span<const float> values, const Step& step) {
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
    fail(Fault::compute, "sampling gave NaN or infinity at timestep ", step.timestep,
         "; check the model's flags, and convert the checkpoint again");
}

}  // namespace

Sampler sampler_named(std::string_view name) {
    const auto* found = std::ranges::find(sampler_names, name);
    if (found == sampler_names.end()) {
        fail(Fault::argument, "unknown sampler '", name, "'; use ddpm or ddim");
    }
    return static_cast<Sampler>(found - sampler_names.begin());
}

const char* name_of(Sampler sampler) { return sampler_names.at(static_cast<size_t>(sampler)); }

void sample(const Process& process, const Network& network, std::span<Noise> noise,
            std::span<float> images, const std::function<void()>& after_step) {
    const size_t size = images.size() / noise.size();
    const size_t out_size = process.config->learns_variance() ? 2 * size : size;
    std::vector<float> out(noise.size() * out_size);
    std::vector<float> fresh(size);
    for (size_t i = 0; i < noise.size(); ++i) noise[i].fill(images.subspan(i * size, size));

    for (const Step& step : process.steps) {
        network(images, step.timestep, out);
        require_finite(out, step);
        const bool noisy = &step != &process.steps.back() &&
                           (process.sampler == Sampler::ddpm || process.eta > 0);
        if (!noisy) std::ranges::fill(fresh, 0.0F);
        for (size_t i = 0; i < noise.size(); ++i) {
            if (noisy) noise[i].fill(fresh);
            const auto own = std::span(out).subspan(i * out_size, out_size);
            const Frame frame{images.subspan(i * size, size), own.first(size), own.subspan(size), fresh};
            (process.sampler == Sampler::ddpm ? ddpm_step : ddim_step)(process, step, frame);
        }
        require_finite(images, step);
        after_step();
    }
}

}  // namespace adm
