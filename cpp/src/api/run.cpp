#include "api/run.h"

#include <algorithm>

#include "api/plan.h"
#include "api/progress.h"
#include "api/tasks.h"
#include "sampling/inversion.h"
#include "sampling/noise.h"

namespace adm {
namespace {

void require_finite(const Images& values, const Level& level) {
    if (all_finite(values)) return;
    fail(Fault::compute, "sampling gave NaN or infinity at timestep ", level.timestep,
         "; check the guidance, the callback and the noise levels");
}

// One batch of a run. No model is locked between passes, so the caller's functions may use it.
class Batch {
public:
    Batch(adm_model& model, const adm_sample_options& options, const Plan& plan, Range images,
          Progress& progress)
        : model_(model),
          options_(options),
          plan_(plan),
          progress_(progress),
          first_(images.first),
          shape_(plan.canvas) {
        shape_.batch = images.count;
        reserve_memory();
        for (Index i = images.first; plan.class_count > 0 && i < images.end(); ++i) {
            labels_.push_back(options.labels != nullptr
                                  ? options.labels[i]
                                  : label_of_seed(options.seed + i, plan.class_count));
        }
    }

    void sample(float* out) {
        Shape result = plan_.images;
        result.batch = shape_.batch;
        if (plan_.holes.data != nullptr)
            cut_out(plan_.image.from(first_), box_of(result), result.batch, out);
        for (const Region& region : plan_.regions_of(first_)) {
            region_ = &region;
            shape_ = region.box.shape(result.batch, result.channels);
            const Images x = walk_region();
            paste({shape_, x.data()}, region.box, result, out);
        }
    }

private:
    Images walk_region() {
        // From the seed again, so that no other region has a say in this one.
        Draws draws(options_.seed + first_, shape_, model_.backend.threads(),
                    plan_.sampler->adds_noise(plan_.walk.eta) && model_.backend.is_gpu());
        Walk walk = plan_.walk;
        walk.denoise = denoiser();
        walk.draw = [&] { return draws.next(); };
        if (plan_.measure) walk.measurement = plan_.measure({first_, shape_.batch}, region_->box);
        const auto [of_input, of_noise] = plan_.start;
        const Images input = of_input != 0 || plan_.is_inversion
                                 ? cut_out(plan_.image.from(first_), region_->box, shape_.batch)
                                 : Images{};
        // Given noise stands in for the first draw, and leaves the later ones as they were.
        Images x = plan_.is_inversion
                       ? sum(1 / of_noise * inverted(*plan_.sampler, walk, input))
                       : plan_.sampler->walk(walk, sum(of_noise * draws.next(), of_input * input));
        require_finite(x, walk.levels.back());
        return x;
    }

    // Before any of it is touched, so that a batch that is too large is refused at once.
    void reserve_memory() const {
        constexpr double sampler_floats = 16;  // at most, for each value of the batch
        const std::vector<Region>& regions = plan_.regions_of(first_);
        if (regions.empty()) return;
        const Region& largest = *std::ranges::max_element(
            regions, {}, [](const Region& region) { return region.box.pixels(); });
        double bytes =
            sampler_floats * sizeof(float) *
                static_cast<double>(largest.box.shape(shape_.batch, shape_.channels).size()) +
            static_cast<double>(shape_.batch * sizeof(Noise));
        Shape pass = plan_.window;
        pass.batch = windows_in_a_pass(shape_.batch * std::ssize(largest.windows), pass.batch);
        bytes += model_.prepare(pass, false);
        if (options_.classifier != nullptr) bytes += options_.classifier->prepare(pass, true);
        require_memory(bytes, memory_left(), "the sampler and the activations",
                       "use a smaller batch or image");
    }

    using Pass = std::function<void(const Inputs& inputs, Index fresh, float* out)>;

    Images in_windows(const Images& x, float timestep, Index channels, const Pass& pass) {
        return blended(
            {shape_, x.data()}, region_->windows, plan_.window.batch, channels,
            [&](const Planes& windows, std::span<const Index> images, Index fresh) {
                std::vector<int32_t> labels;
                for (const Index image : images.first(labels_.empty() ? 0 : images.size()))
                    labels.push_back(labels_[image]);
                Images out(windows.shape.batch * channels * windows.shape.pixels());
                pass({windows, std::vector(images.size(), timestep), labels}, fresh, out.data());
                return out;
            });
    }

    Images predict(const Images& input, std::span<const float> times) {
        return in_windows(input, times[0], model_.config.unet.out_channels,
                          [&](Inputs inputs, Index fresh, float* out) {
                              if (model_.config.unet.class_count == 0) inputs.labels = {};
                              inputs.low_res =
                                  plan_.low_res.from(first_);  // an upsampler has just one window
                              model_.forward(inputs, out, progress_.keep_going());
                              progress_.advance(fresh);
                          });
    }

    Denoiser denoiser() {
        Denoiser denoise = [this](const Images& x, const Level& level) {
            Estimate found = estimate(std::bind_front(&Batch::predict, this), model_.schedule, x,
                                      std::vector(shape_.batch, level));
            require_finite(found.x0, level);  // before clipping can hide it
            return found;
        };
        const bool is_guided = options_.classifier != nullptr || options_.guidance != nullptr;
        const Sampler::Guidance way = is_guided ? plan_.sampler->guidance : Sampler::by_itself;
        if (is_guided) denoise = with_gradient(denoise, std::bind_front(&Batch::gradient, this));
        if (way == Sampler::then_clipped) denoise = guided(denoise);
        if (model_.config.diffusion.clip_denoised) denoise = clipped(denoise);
        if (way == Sampler::after_clipping) denoise = guided(denoise);
        return std::bind_front(&Batch::reported, this, denoise);
    }

    Images gradient(const Images& x, const Level& level) {
        Images of_classifier(x.size(), 0);
        if (options_.classifier != nullptr) {
            of_classifier =
                in_windows(x, level.timestep, shape_.channels,
                           [&](const Inputs& inputs, Index /*fresh*/, float* out) {
                               options_.classifier->gradient(inputs, out, progress_.keep_going());
                           });
        }
        Images of_caller;
        if (options_.guidance != nullptr) {
            of_caller.assign(x.size(), 0);
            const adm_step step = step_at(x, level, nullptr);
            if (!options_.guidance(&step, of_caller.data(), options_.user))
                fail(Fault::cancelled, "cancelled");
        }
        Images total =
            sum(options_.classifier_scale * of_classifier, options_.classifier_scale * of_caller);
        require_finite(total, level);
        return total;
    }

    Estimate reported(const Denoiser& denoise, const Images& x, const Level& level) {
        Estimate found = denoise(x, level);
        if (options_.callback != nullptr) {
            const Images unscaled = sum((level.signal > 0 ? 1 / level.signal : 1) * x);
            const adm_step step = step_at(unscaled, level, found.x0.data());
            if (!options_.callback(&step, options_.user)) fail(Fault::cancelled, "cancelled");
        }
        ++passes_;
        return found;
    }

    adm_step step_at(const Images& x, const Level& level, float* x0) const {
        const auto whole = [](Index value) { return static_cast<int32_t>(value); };
        const auto [batch, height, width, channels] = shape_;
        return {passes_,
                whole(first_),
                level.sigma(),
                level.timestep,
                {x.data(), whole(batch), whole(channels), whole(height), whole(width)},
                x0};
    }

    adm_model& model_;
    const adm_sample_options& options_;
    const Plan& plan_;
    Progress& progress_;
    Index first_;
    Shape shape_;  // of the region that is being sampled
    const Region* region_ = nullptr;
    std::vector<int32_t> labels_;
    int32_t passes_ = 0;
};

}  // namespace

void sample_run(adm_model& model, const adm_sample_options& options, std::span<float> images) {
    const Plan plan = plan_run(model, options);
    require_capacity(images, plan.images.size());
    if (task_of(options).takes_any_size && plan.class_count > 0 && options.labels == nullptr)
        fail(Fault::argument, "the model needs the class of what the image shows; pass the labels");
    const Index count = plan.images.batch;
    Progress progress(options.progress, options.user, plan.work());
    for (Index first = 0; first < count; first += plan.canvas.batch) {
        Batch(model, options, plan, {first, std::min(plan.canvas.batch, count - first)}, progress)
            .sample(&images[first * plan.images.size() / count]);
    }
}

}  // namespace adm
