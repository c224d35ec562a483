#include "api/run.h"

#include <algorithm>

#include "api/plan.h"
#include "api/progress.h"
#include "sampling/noise.h"

namespace adm {
namespace {

// Copies a batch to another size: each image is cropped, or its last row and column are repeated.
void fit(const Planes& from, const Shape& size, float* to) {
    const auto [batch, height, width, channels] = from.shape;
    for (Index plane = 0; plane < size.batch * channels; ++plane) {
        const float* own = from.from(plane / channels).data + plane % channels * height * width;
        for (Index y = 0; y < size.height; ++y) {
            const float* row = own + std::min(y, height - 1) * width;
            for (Index x = 0; x < size.width; ++x) *to++ = row[std::min(x, width - 1)];
        }
    }
}

void require_finite(const Images& values, const Level& level) {
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
    fail(Fault::compute, "sampling gave NaN or infinity at timestep ", level.timestep,
         "; check the inputs and the model's flags, and convert the checkpoint again");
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
        for (Index i = images.first; i < images.end(); ++i) {
            noise_.emplace_back(options.seed + i);
            if (plan.class_count == 0) continue;
            labels_.push_back(options.labels != nullptr
                                  ? options.labels[i]
                                  : label_of_seed(options.seed + i, plan.class_count));
        }
    }

    void sample(float* out) {
        Images x(shape_.size());
        const auto [of_input, of_noise] = plan_.start;
        if (of_input != 0) fit(plan_.image.from(first_), shape_, x.data());
        x = sum(of_input * x, of_noise * (of_noise != 0 ? draw() : Images{}));

        Walk walk = plan_.walk;
        walk.denoise = denoiser();
        walk.draw = [this] { return draw(); };
        std::optional<Degradation> degradation;
        if (auto kind = plan_.measurement) {
            kind->mask = kind->mask.from(first_);
            walk.degradation = &degradation.emplace(shape_, plan_.image.from(first_), *kind);
        }
        x = plan_.sampler->walk(walk, std::move(x));
        require_finite(x, walk.levels.back());
        fit({shape_, x.data()}, {shape_.batch, plan_.images.height, plan_.images.width}, out);
    }

private:
    // Before any of it is touched, so that a batch that is too large is refused at once.
    void reserve_memory() const {
        constexpr double sampler_floats = 16;  // at most, for each value of the batch
        double bytes = sampler_floats * sizeof(float) * static_cast<double>(shape_.size()) +
                       static_cast<double>(shape_.batch * sizeof(Noise));
        bytes += model_.prepare(shape_, false);
        if (options_.classifier != nullptr) bytes += options_.classifier->prepare(shape_, true);
        require_memory(bytes, memory_left(), "the sampler and the activations",
                       "use a smaller batch or image");
    }

    // Each image has a generator of its own, so the batch does not change it.
    Images draw() {
        Images z(shape_.size());
        const size_t size = z.size() / noise_.size();
        for (size_t i = 0; i < noise_.size(); ++i) noise_[i].fill({&z[i * size], size});
        return z;
    }

    Denoiser denoiser() {
        Denoiser denoise = [this](const Images& x, const Level& level) {
            Inputs inputs{.x = {shape_}, .low_res = plan_.low_res.from(first_)};
            if (model_.config.unet.class_count > 0) inputs.labels = labels_;
            Estimate found =
                model_.denoise(inputs, x, std::vector(shape_.batch, level), progress_.keep_going());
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
        Images of_classifier(x.size());
        if (options_.classifier != nullptr) {
            const std::vector timesteps(shape_.batch, level.timestep);
            options_.classifier->gradient({{shape_, x.data()}, timesteps, labels_},
                                          of_classifier.data(), progress_.keep_going());
        }
        Images of_caller;
        if (options_.guidance != nullptr) {
            of_caller.resize(x.size());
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
        progress_.advance(shape_.batch);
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
    Shape shape_;
    std::vector<Noise> noise_;
    std::vector<int32_t> labels_;
    int32_t passes_ = 0;
};

}  // namespace

void sample_run(adm_model& model, const adm_sample_options& options, std::span<float> images) {
    const Plan plan = plan_run(model, options);
    require_capacity(images, plan.images.size());
    const Index count = plan.images.batch;
    Progress progress(options.progress, options.user, count * plan.walk.passes());
    for (Index first = 0; first < count; first += plan.canvas.batch) {
        Batch(model, options, plan, {first, std::min(plan.canvas.batch, count - first)}, progress)
            .sample(&images[first * plan.images.size() / count]);
    }
}

}  // namespace adm
