#include "sampling/steps.h"

#include <algorithm>
#include <cmath>

namespace adm {
namespace {

// The log variance of a DDPM step is offset + slope * the network's variance channel.
struct LogVariance {
    double offset;
    double slope;
};

LogVariance log_variance(Variance kind, const Step& step, const Step* before) {
    // The last step's posterior variance is 0, so guided-diffusion takes that of the step before.
    // That step adds no noise, but guidance is still weighted by its variance.
    const Step& clipped = step.is_last() && before != nullptr ? *before : step;
    const double small = std::log(clipped.is_last() ? step.beta() : clipped.posterior_variance());
    const double large = std::log(step.beta());
    switch (kind) {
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

double half_log_snr(double alpha_bar) { return std::log(alpha_bar / (1 - alpha_bar)) / 2; }

}  // namespace

void estimate_x0(Prediction kind, const Step& step, std::span<const float> x,
                 std::span<const float> prediction, std::span<float> x0) {
    const bool direct = kind == Prediction::xstart;
    const double of_x = direct ? 0 : 1 / step.signal();
    const double of_prediction = direct ? 1 : -step.sigma() / step.signal();
    for (size_t i = 0; i < x.size(); ++i) {
        x0[i] = static_cast<float>(of_x * x[i] + of_prediction * prediction[i]);
    }
}

void guide_x0(const Step& step, std::span<const float> gradient, std::span<float> x0) {
    const double weight = (1 - step.alpha_bar) / step.signal();
    for (size_t i = 0; i < gradient.size(); ++i)
        x0[i] = static_cast<float>(x0[i] + weight * gradient[i]);
}

void ddpm_step(const Step& step, const Step* before, Variance variance, const Frame& frame) {
    const auto [offset, slope] = log_variance(variance, step, before);
    const double fixed_deviation = std::exp(offset / 2);
    const double of_x0 = step.beta() * std::sqrt(step.next_alpha_bar) / (1 - step.alpha_bar);
    const double of_x =
        (1 - step.next_alpha_bar) * std::sqrt(1 - step.beta()) / (1 - step.alpha_bar);
    for (size_t i = 0; i < frame.x.size(); ++i) {
        const double deviation =
            slope == 0 ? fixed_deviation : std::exp((offset + slope * frame.variance[i]) / 2);
        double mean = of_x0 * frame.x0[i] + of_x * frame.x[i];
        if (!frame.gradient.empty()) mean += deviation * deviation * frame.gradient[i];
        frame.x[i] = static_cast<float>(mean + deviation * frame.noise[i]);
    }
}

void ddim_step(const Step& step, double eta, const Frame& frame) {
    const double of_noise = eta > 0 ? eta * std::sqrt(step.posterior_variance()) : 0;
    const double of_eps = std::sqrt(std::max(1 - step.next_alpha_bar - of_noise * of_noise, 0.0));
    const double of_x = of_eps / step.sigma();
    const double of_x0 = std::sqrt(step.next_alpha_bar) - of_x * step.signal();
    for (size_t i = 0; i < frame.x.size(); ++i) {
        frame.x[i] =
            static_cast<float>(of_x0 * frame.x0[i] + of_x * frame.x[i] + of_noise * frame.noise[i]);
    }
}

void dpmpp2m_step(const Step& step, const Step* before, std::span<const float> x0_before,
                  const Frame& frame) {
    // DDIM's step, toward an estimate that is extrapolated to the middle of the step. The last
    // step is infinitely long in log SNR, so it stays of first order, as the first must.
    double reach = 0;
    if (before != nullptr && !step.is_last()) {
        const double here = half_log_snr(step.alpha_bar);
        reach = (half_log_snr(step.next_alpha_bar) - here) /
                (here - half_log_snr(before->alpha_bar)) / 2;
    }
    const double of_x = std::sqrt(1 - step.next_alpha_bar) / step.sigma();
    const double of_x0 = std::sqrt(step.next_alpha_bar) - of_x * step.signal();
    for (size_t i = 0; i < frame.x.size(); ++i) {
        const double x0 = (1 + reach) * frame.x0[i] - reach * x0_before[i];
        frame.x[i] = static_cast<float>(of_x0 * x0 + of_x * frame.x[i]);
    }
}

void null_space_step(const Step& step, double eta, const Degradation& degradation,
                     double noise_level, const Frame& frame) {
    const double signal = std::sqrt(step.next_alpha_bar);
    const double sigma = std::sqrt(1 - step.next_alpha_bar);
    const double of_eps = std::sqrt(1 - eta * eta);
    std::vector<float> noise(frame.x.size());
    for (size_t i = 0; i < noise.size(); ++i) {
        const double eps = (frame.x[i] - step.signal() * frame.x0[i]) / step.sigma();
        noise[i] = static_cast<float>(sigma * (of_eps * eps + eta * frame.noise[i]));
    }

    // The measurement brings noise of its own into the range space, where it counts toward the
    // step's. Once it would be more than that, the measurement is trusted only in part.
    const double brought = signal * noise_level * std::sqrt(degradation.group_size());
    const double trust = brought <= sigma ? 1 : sigma * of_eps / brought;
    const double top_up =
        brought <= sigma ? std::sqrt(sigma * sigma - brought * brought) : sigma * eta;
    const std::vector<double> estimated = degradation.apply(frame.x0);
    const std::vector<double> usual = degradation.apply(noise);
    const std::vector<double> fresh = degradation.apply(frame.noise);
    for (size_t i = 0; i < noise.size(); ++i) {
        double x0 = frame.x0[i];
        double added = noise[i];
        if (const int32_t group = degradation.group_of(i); group != Degradation::unobserved) {
            x0 = (x0 - trust * estimated[group]) + trust * degradation.measured(group);
            if (noise_level > 0) added += top_up * fresh[group] - usual[group];
        }
        frame.x[i] = static_cast<float>(signal * x0 + added);
    }
}

void add_noise(double kept, std::span<const float> noise, std::span<float> x) {
    const double of_x = std::sqrt(kept);
    const double of_noise = std::sqrt(1 - kept);
    for (size_t i = 0; i < x.size(); ++i)
        x[i] = static_cast<float>(of_x * x[i] + of_noise * noise[i]);
}

}  // namespace adm
