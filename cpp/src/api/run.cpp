#include "api/run.h"

#include <algorithm>
#include <cmath>

#include "api/ends.h"
#include "api/plan.h"
#include "api/progress.h"
#include "api/tasks.h"
#include "base/workers.h"
#include "sampling/inversion.h"
#include "sampling/noise.h"
#include "sampling/resizing.h"

namespace adm {
namespace {

void require_finite(const Images& values, const Level& level) {
    if (all_finite(values)) return;
    fail(Fault::compute, "sampling gave NaN or infinity at timestep ", level.timestep,
         "; check the guidance, the callback and the noise levels");
}

// `inside` where the mask has a hole, and `outside` elsewhere.
Images by_holes(const Shape& shape, const Images& mask, const Images& inside, Images outside) {
    for (Index plane = 0, at = 0; plane < shape.batch * shape.channels; ++plane) {
        const float* holes = &mask[plane / shape.channels * shape.pixels()];
        for (Index i = 0; i < shape.pixels(); ++i, ++at) {
            if (is_hole(holes[i])) outside[at] = inside[at];
        }
    }
    return outside;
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
          range_(model.config.range),
          first_(images.first),
          shape_(plan.canvas) {
        shape_.batch = images.count;
        reserve_memory();
        for (Index i = images.first; plan.class_count > 0 && i < images.end(); ++i) {
            labels_.push_back(
                options.labels != nullptr
                    ? options.labels[i]
                    : label_of_seed(options.seed + i, plan.class_count, model.config.null_class));
        }
    }

    void sample(float* out) {
        Shape result = plan_.images;
        result.batch = shape_.batch;
        if (plan_.holes.data != nullptr)
            cut_out(plan_.image.from(first_), box_of(result), result.batch, out);
        for (const Region& region : plan_.regions_of(first_)) {
            region_ = &region;
            shape_ = region.box.shape(result.batch, plan_.state.channels);
            const Images x = walk_region();
            if (plan_.is_inversion) {
                paste({shape_, x.data()}, region.box, result, out);
                continue;
            }
            Images pictures = pictures_of(model_, {shape_, x.data()}, progress_.keep_going());
            if (model_.config.kind == Kind::inpainter && plan_.holes.data != nullptr)
                pictures =
                    by_holes(picture_shape(), cutting(plan_.holes), pictures, cutting(plan_.image));
            paste({picture_shape(), pictures.data()}, picture_box(), result, out);
        }
    }

private:
    Box picture_box() const { return region_->box.scaled(model_.config.scale()); }
    Shape picture_shape() const {
        return picture_box().shape(shape_.batch, model_.config.picture_channels());
    }
    Images cutting(const Planes& pictures) const {
        return cut_out(pictures.from(first_), picture_box(), shape_.batch);
    }
    Images encoded(const Images& pictures) {
        return state_of(model_, {picture_shape(), pictures.data()}, progress_.keep_going());
    }

    Images condition(const Images& first_noise) {
        const Box& box = region_->box;
        if (plan_.condition.data != nullptr)
            return cut_out(plan_.condition.from(first_), box, shape_.batch);
        if (plan_.low_res.data != nullptr) {
            Planes small = plan_.low_res.from(first_);
            small.shape.batch = std::min(small.shape.batch, shape_.batch);
            const Images large =
                enlarged(small, plan_.state.height, plan_.state.width, model_.config.filter);
            const Shape shape = box_of(plan_.state).shape(small.shape.batch, small.shape.channels);
            return in_range(cut_out({shape, large.data()}, box, shape_.batch), range_);
        }
        if (model_.config.kind != Kind::inpainter) return {};
        const Images mask = cutting(plan_.holes);
        if (!model_.decoder)
            return by_holes(shape_, mask, first_noise,
                            encoded(cutting(plan_.image)));  // as Palette has it
        // As CompVis has it: black holes, and then each latent's first pixel of the mask, as 1 or
        // -1.
        const Images latents =
            sum(model_.config.condition_scale *
                encoded(by_holes(picture_shape(), mask, Images(picture_shape().size(), -1),
                                 cutting(plan_.image))));
        const Index scale = model_.config.scale();
        Images holes(shape_.batch * shape_.pixels());
        for (Index i = 0; i < std::ssize(holes); ++i) {
            const Index row = i / shape_.width;
            holes[i] =
                is_hole(mask[(row * shape_.width * scale + i % shape_.width) * scale]) ? 1 : -1;
        }
        return beside({shape_, latents.data()}, {box.shape(shape_.batch, 1), holes.data()});
    }

    Images walk_region() {
        // From the seed again, so that no other region has a say in this one.
        Draws draws(options_.seed + first_, shape_, model_.backend.threads(),
                    plan_.sampler->adds_noise(plan_.walk.eta) && model_.backend.is_gpu());
        Walk walk = plan_.walk;
        walk.denoise = denoiser();
        walk.draw = [&] { return draws.next(); };
        if (plan_.measure) walk.measurement = measurement();
        const Plan::Start& start = plan_.start;
        Images input;
        if (start.of_input != 0)
            input = start.is_picture
                        ? encoded(cutting(plan_.image))
                        : cut_out(plan_.image.from(first_), region_->box, shape_.batch);
        // Given noise stands in for the first draw, and leaves the later ones as they were.
        Images x = plan_.descent.opening
                       ? begin_descent(walk)
                       : sum(start.of_noise * draws.next(), start.of_input * input);
        condition_ = condition(x);
        x = plan_.is_inversion ? sum(1 / start.of_noise * inverted(*plan_.sampler, walk, input))
                               : plan_.sampler->walk(walk, std::move(x));
        require_finite(x, walk.levels.back());
        return x;
    }

    // Sets the walk's levels, and gives the state at the first.
    Images begin_descent(Walk& walk) const {
        const auto& [opening, last_sigma, is_noisy_already] = plan_.descent;
        const auto [sigma, is_calm] = opening(first_, region_->box);
        walk.levels = geometric_levels(model_.schedule, plan_.steps, range_.radius() * sigma,
                                       range_.radius() * last_sigma);
        walk.levels.emplace_back();
        if (is_calm && std::isnan(options_.eta) && walk.repeats == 1) calm(walk);
        Images noise = walk.draw();
        if (is_noisy_already) noise = sum(1 * noise, -1 * walk.measurement.projected(noise));
        return sum(walk.levels[0].signal * walk.measurement.guess(), walk.levels[0].noise * noise);
    }

    // Each of our measurements leaves a flat picture as it is, so it maps like a picture.
    Measurement measurement() const {
        Measurement found = plan_.measure({first_, shape_.batch}, region_->box);
        found.y = in_range(std::move(found.y), range_);
        for (double& noise : found.noise) noise *= range_.radius();
        return found;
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
        bytes += 3.0 * sizeof(float) *
                 static_cast<double>(largest.box.scaled(model_.config.scale())
                                         .shape(shape_.batch, plan_.images.channels)
                                         .size());
        bytes +=
            model_.prepare({pass.batch * plan_.passes_at_once(), pass.height, pass.width}, false);
        if (options_.classifier != nullptr) bytes += options_.classifier->prepare(pass, true);
        require_memory(bytes, memory_left(), "the sampler and the activations",
                       "use a smaller batch or image");
    }

    using Pass = std::function<void(const Inputs& inputs, Index fresh, float* out)>;

    Images in_windows(const Planes& x, float timestep, Index channels, const Pass& pass) {
        return blended(
            x, region_->windows, plan_.window.batch, channels, {},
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
        const ModelConfig& config = model_.config;
        const auto pass = [&](Inputs inputs, Index fresh, float* out) {
            if (config.program.class_count == 0) inputs.labels = {};
            if (plan_.guidance_scale == 1) {
                model_.forward(model_.network, inputs, out, progress_.keep_going());
            } else {
                away_from_empty_class(inputs, out);
            }
            progress_.advance(fresh);
        };
        if (condition_.empty())
            return in_windows({shape_, input.data()}, times[0], config.out_channels(), pass);
        // Palette's network was shown the clean picture around the holes.
        const bool sees_picture =
            config.kind == Kind::inpainter && !model_.decoder && plan_.holes.data != nullptr;
        const Images shown =
            sees_picture ? by_holes(shape_, cutting(plan_.holes), input, condition_) : Images{};
        const Box& box = region_->box;
        const Images joined =
            beside({shape_, (sees_picture ? shown : input).data()},
                   {box.shape(shape_.batch, config.condition_channels()), condition_.data()});
        return in_windows({box.shape(shape_.batch, config.program.in_channels), joined.data()},
                          times[0], config.out_channels(), pass);
    }

    // Ho and Salimans 2022, in one pass of twice the batch. A variance stays the wanted class's.
    void away_from_empty_class(const Inputs& inputs, float* out) {
        Shape twice = inputs.x.shape;
        twice.batch *= 2;
        Images x(inputs.x.values().begin(), inputs.x.values().end());
        x.insert(x.end(), inputs.x.values().begin(), inputs.x.values().end());
        std::vector<int32_t> labels(inputs.labels.begin(), inputs.labels.end());
        labels.resize(twice.batch, static_cast<int32_t>(model_.config.null_class));
        Images both(model_.network.out_size(twice));
        model_.forward(model_.network,
                       {{twice, x.data()}, std::vector(twice.batch, inputs.timesteps[0]), labels},
                       both.data(), progress_.keep_going());
        const size_t half = both.size() / 2;
        const size_t size = shape_.channels * twice.pixels();
        std::copy_n(both.begin(), half, out);
        for (size_t at = 0; at < half; at += both.size() / twice.batch) {
            add_up(std::array{Term{plan_.guidance_scale, {&both[at], size}},
                              Term{1 - plan_.guidance_scale, {&both[half + at], size}}},
                   {out + at, size});
        }
    }

    Denoiser denoiser() {
        Denoiser denoise = [this](const Images& x, const Level& level) {
            Estimate found = estimate(std::bind_front(&Batch::predict, this), model_.schedule, x,
                                      std::vector(shape_.batch, level));
            require_finite(found.x0, level);  // before clipping can hide it
            return found;
        };
        const Sampler::Guidance way =
            is_guided(options_) ? plan_.sampler->guidance : Sampler::by_itself;
        if (is_guided(options_))
            denoise = with_gradient(denoise, std::bind_front(&Batch::gradient, this));
        if (way == Sampler::then_clipped) denoise = guided(denoise);
        if (model_.config.diffusion.clip_denoised) denoise = clipped(denoise, range_);
        if (way == Sampler::after_clipping) denoise = guided(denoise);
        return std::bind_front(&Batch::reported, this, denoise);
    }

    Images gradient(const Images& x, const Level& level) {
        Images of_classifier(x.size(), 0);
        if (options_.classifier != nullptr) {
            of_classifier =
                in_windows({shape_, x.data()}, level.timestep, shape_.channels,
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
    const DataRange& range_;
    Index first_;
    Shape shape_;  // of the region that is being sampled
    const Region* region_ = nullptr;
    std::vector<int32_t> labels_;
    Images condition_;  // of the region
    int32_t passes_ = 0;
};

// The images of a batch share their levels.
Range batch_from(Index first, const Plan& plan) {
    const Index most = std::min(plan.canvas.batch, plan.images.batch - first);
    if (most == 1 || !plan.descent.opening) return {first, most};
    const auto levels = [&](Index image) {
        std::vector<Plan::Opening> openings;
        for (const Region& region : plan.regions_of(image))
            openings.push_back(plan.descent.opening(image, region.box));
        return openings;
    };
    Index count = 1;
    for (const auto shared = levels(first); count < most && levels(first + count) == shared;)
        ++count;
    return {first, count};
}

}  // namespace

void sample_run(adm_model& model, const adm_sample_options& options, std::span<float> images) {
    const Plan plan = plan_run(model, options);
    require_capacity(images, plan.images.size());
    if (task_of(options).takes_any_size && plan.class_count > 0 && options.labels == nullptr)
        fail(Fault::argument, "the model needs the class of what the image shows; pass the labels");
    const Index count = plan.images.batch;
    Progress progress(options.progress, options.user, plan.work());
    const Crew::Lender threads(model.backend.is_tuned() ? model.backend.threads() : 1);
    for (Index first = 0; first < count;) {
        const Range batch = batch_from(first, plan);
        Batch(model, options, plan, batch, progress)
            .sample(&images[first * plan.images.size() / count]);
        first = batch.end();
    }
}

}  // namespace adm
