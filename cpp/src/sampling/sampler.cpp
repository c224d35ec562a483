#include "sampling/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "sampling/steps.h"

namespace adm {
namespace {

constexpr std::array<const char*, 5> sampler_names{"ddpm", "ddim", "dpmpp2m", "ddnm", "inversion"};

void require_finite(std::span<const float> values, const Step& step) {
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
    fail(Fault::compute, "sampling gave NaN or infinity at timestep ", step.timestep,
         "; check the inputs and the model's flags, and convert the checkpoint again");
}

// A batch of images on its way from noise.
class Trajectory {
public:
    Trajectory(const Process& process, const Networks& networks, const Batch& batch)
        : process_(&process),
          networks_(&networks),
          noise_(batch.noise),
          degradations_(batch.degradations),
          x_(batch.images),
          out_(x_.size() * (networks.has_variance_channels ? 2 : 1)),
          gradient_(networks.gradient ? x_.size() : 0),
          x0_(x_.size()),
          x0_before_(x_.size()),
          fresh_(x_.size() / noise_.size()) {}

    void keep_only(double share) {
        for (size_t image = 0; image < noise_.size(); ++image) {
            noise_[image].fill(fresh_);
            add_noise(share, fresh_, own(x_, image));
        }
    }

    void take(const Step& step, const Step* before) {
        networks_->predict(x_, step.timestep, out_);
        require_finite(out_, step);
        if (networks_->gradient) {
            networks_->gradient(x_, step.timestep, gradient_);
            for (float& value : gradient_)
                value = static_cast<float>(value * networks_->guidance_scale);
        }
        x0_.swap(x0_before_);
        for (size_t image = 0; image < noise_.size(); ++image) advance(image, step, before);
        require_finite(x_, step);
    }

private:
    // One image's part of a buffer for the batch.
    std::span<float> own(std::span<float> batch, size_t image) const {
        const size_t size = batch.size() / noise_.size();
        return batch.subspan(image * size, size);
    }

    void advance(size_t image, const Step& step, const Step* before) {
        const Sampler sampler = process_->sampler;
        const std::span<float> x = own(x_, image);
        const std::span<float> x0 = own(x0_, image);
        const std::span<const float> out = own(out_, image);
        const Frame frame{x, x0, out.subspan(x.size()), own(gradient_, image), fresh_};
        if (!step.is_last() && (sampler == Sampler::ddpm || process_->eta > 0)) {
            noise_[image].fill(fresh_);
        } else {
            std::ranges::fill(fresh_, 0.0F);
        }
        estimate_x0(process_->config->prediction, step, x, out.first(x.size()), x0);
        // Guidance is divided by the signal, so near pure noise it is huge. DDIM leaves it
        // unclipped, as in guided-diffusion. DPM-Solver++ clips the guided estimate, as in its
        // paper.
        const bool is_ddim = sampler == Sampler::ddim || sampler == Sampler::inversion;
        if (!is_ddim && sampler != Sampler::ddpm) guide_x0(step, frame.gradient, x0);
        if (process_->config->clip_denoised) {
            for (float& value : x0) value = std::clamp(value, -1.0F, 1.0F);
        }
        if (is_ddim) guide_x0(step, frame.gradient, x0);
        switch (sampler) {
            case Sampler::ddpm:
                return ddpm_step(step, before, process_->variance, frame);
            case Sampler::null_space:
                return null_space_step(step, process_->eta, degradations_[image],
                                       process_->noise_level, frame);
            case Sampler::ddim:
            case Sampler::inversion:
                return ddim_step(step, process_->eta, frame);
            case Sampler::dpmpp2m:
                return dpmpp2m_step(step, before, own(x0_before_, image), frame);
        }
    }

    const Process* process_;
    const Networks* networks_;
    std::span<Noise> noise_;
    std::span<const Degradation> degradations_;
    std::span<float> x_;
    std::vector<float> out_;
    std::vector<float> gradient_;
    std::vector<float> x0_;
    std::vector<float> x0_before_;
    std::vector<float> fresh_;  // noise for one image
};

}  // namespace

Sampler sampler_named(std::string_view name) {
    const auto* found = std::ranges::find(sampler_names, name);
    if (found - sampler_names.begin() > static_cast<int>(Sampler::dpmpp2m)) {
        fail(Fault::argument, "unknown sampler '", name, "'; use ddpm, ddim or dpmpp2m");
    }
    return static_cast<Sampler>(found - sampler_names.begin());
}

const char* name_of(Sampler sampler) { return sampler_names.at(static_cast<size_t>(sampler)); }

void sample(const Process& process, const Networks& networks, const Batch& batch,
            const std::function<void()>& after_pass) {
    if (process.steps.empty()) return;
    Trajectory trajectory(process, networks, batch);
    if (batch.start == Start::nothing) std::ranges::fill(batch.images, 0.0F);
    if (batch.start != Start::state) {
        trajectory.keep_only(batch.start == Start::image ? process.steps.front().alpha_bar : 0);
    }
    const Step* before = nullptr;
    for (const Step& step : process.steps) {
        for (Index repeat = 0; repeat < (step.is_last() ? 1 : process.repeats); ++repeat) {
            if (repeat > 0) trajectory.keep_only(1 - step.beta());
            trajectory.take(step, before);
            after_pass();
        }
        before = &step;
    }
}

}  // namespace adm
