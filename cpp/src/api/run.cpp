#include "api/run.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace adm {
namespace {

constexpr Sampler default_sampler = Sampler::ddim;
constexpr Index default_steps = 50;
// Small images share a pass, so that each weight that is read from memory does more work.
constexpr Index pixels_per_pass = 16384;
constexpr Index max_default_batch = 16;

Sampler plan_sampler(const adm_sample_options& options) {
    if (!std::isfinite(options.eta) || options.eta < 0 || options.eta > 1) {
        fail(Fault::argument, "eta is ", options.eta, "; use 0 to 1");
    }
    if (options.sampler == nullptr) return options.eta != 0 ? Sampler::ddim : default_sampler;
    const Sampler sampler = sampler_named(options.sampler);
    if (options.eta != 0 && sampler != Sampler::ddim) {
        fail(Fault::argument, "the ", name_of(sampler),
             " sampler has no eta; leave it out, or use ddim");
    }
    return sampler;
}

Process plan_process(const DiffusionConfig& config, const adm_sample_options& options) {
    if (options.steps != 0 && options.respacing != nullptr) {
        fail(Fault::argument, "both steps and a respacing were given; leave one out");
    }
    const Index total = std::ssize(config.betas);
    const Index count = options.steps != 0 ? options.steps : std::min(default_steps, total);
    const std::vector<Index> timesteps = options.respacing != nullptr
                                             ? respace_timesteps(total, options.respacing)
                                             : spread_timesteps(total, count);
    return {&config, make_schedule(config, timesteps), plan_sampler(options), options.eta};
}

// One image of the run.
Shape plan_size(const adm_model& model, const adm_sample_options& options, const Planes& low_res) {
    Shape shape = model.config.image;
    if (low_res.data != nullptr) {
        shape.height = shape.height * low_res.shape.height / model.config.low_res_size;
        shape.width = shape.width * low_res.shape.width / model.config.low_res_size;
    }
    if (options.height != 0) shape.height = options.height;
    if (options.width != 0) shape.width = options.width;
    model.network.check_shape(shape);
    return shape;
}

void check_guide(const adm_model& model, const adm_sample_options& options, const Shape& shape) {
    const adm_model& guide = *options.classifier;
    const auto refuse = [&](const auto&... cause) {
        fail(Fault::argument, guide.file.path(), ": ", cause...,
             "; use the classifier that belongs to ", model.file.path());
    };
    const Shape& theirs = guide.config.image;
    const Shape& ours = model.config.image;
    const Index classes = model.config.unet.class_count;
    if (guide.config.kind != Kind::classifier)
        refuse("this is a diffusion model, not a classifier");
    if (theirs.channels != ours.channels) {
        refuse("the classifier takes ", theirs.channels, " channels, and the model gives ",
               ours.channels);
    }
    if (theirs.height != 0 && (theirs.height != ours.height || theirs.width != ours.width)) {
        refuse("the classifier is for ", theirs.width, "x", theirs.height,
               " images, and the model for ", ours.width, "x", ours.height);
    }
    if (classes != 0 && classes != guide.config.unet.out_channels) {
        refuse("the classifier has ", guide.config.unet.out_channels, " classes, and the model ",
               classes);
    }
    if (!std::isfinite(options.classifier_scale)) {
        fail(Fault::argument, "the classifier scale is ", options.classifier_scale,
             "; use a finite number");
    }
    guide.network.check_shape(shape);
}

// Relays progress to the caller's callback, and its answer to the computation.
class Progress {
public:
    Progress(const adm_sample_options& options, Index total) : options_(&options), total_(total) {}

    void advance(Index count) {
        done_ += count;
        if (!report()) fail(Fault::cancelled, "cancelled");
    }

    bool keep_going() { return Clock::now() < next_report_ || report(); }

private:
    using Clock = std::chrono::steady_clock;

    bool report() {
        next_report_ = Clock::now() + std::chrono::milliseconds(100);
        return options_->progress == nullptr || options_->progress(done_, total_, options_->user);
    }

    const adm_sample_options* options_;
    Index done_ = 0;
    Index total_;
    Clock::time_point next_report_;
};

void sample_batch(adm_model& model, const adm_sample_options& options, const Plan& plan,
                  Range batch, Progress& progress, std::span<float> images) {
    Shape shape = plan.images;
    shape.batch = batch.count;
    std::vector<int32_t> labels;
    std::vector<Noise> noise;
    for (Index i = batch.first; i < batch.end(); ++i) {
        noise.emplace_back(options.seed + i);
        if (plan.class_count == 0) continue;
        labels.push_back(options.labels != nullptr
                             ? options.labels[i]
                             : label_of_seed(options.seed + i, plan.class_count));
    }

    const KeepGoing keep_going = [&] { return progress.keep_going(); };
    const std::span<const int32_t> conditions(
        labels.data(), model.config.unet.class_count > 0 ? labels.size() : 0);
    Networks networks{.has_variance_channels = model.config.unet.out_channels != shape.channels,
                      .guidance_scale = options.classifier_scale};
    networks.predict = [&](std::span<const float> x, float timestep, std::span<float> out) {
        const std::vector timesteps(batch.count, timestep);
        model.network.forward(
            {{shape, x.data()}, timesteps, conditions, plan.low_res.from(batch.first)}, out.data(),
            keep_going);
    };
    if (options.classifier != nullptr) {
        networks.gradient = [&](std::span<const float> x, float timestep, std::span<float> out) {
            const std::vector timesteps(batch.count, timestep);
            options.classifier->network.gradient({{shape, x.data()}, timesteps, labels}, out.data(),
                                                 keep_going);
        };
    }
    const Index first = batch.first * shape.pixels() * shape.channels;
    sample(plan.process, networks, noise, images.subspan(first, shape.size()),
           [&] { progress.advance(batch.count); });
}

}  // namespace

Plan plan_run(const adm_model& model, const adm_sample_options& options) {
    if (model.config.kind == Kind::classifier) {
        fail(Fault::argument, model.file.path(), ": a classifier cannot sample; give it as the ",
             "classifier of a diffusion model");
    }
    const Index count = options.num_samples;
    if (count < 1) fail(Fault::argument, count, " samples were asked for; ask for at least 1");
    const Planes low_res = planes_of(options.low_res, count, "low_res");
    model.network.check_low_res(low_res);
    Shape shape = plan_size(model, options, low_res);
    const Index usual = std::clamp<Index>(pixels_per_pass / shape.pixels(), 1, max_default_batch);
    shape.batch = std::min<Index>(options.batch_size != 0 ? options.batch_size : usual, count);
    model.network.check_shape(shape);

    Index classes = model.config.unet.class_count;
    if (options.classifier != nullptr) {
        check_guide(model, options, shape);
        classes = options.classifier->config.unet.out_channels;
    }
    if (options.labels != nullptr)
        check_labels({options.labels, static_cast<size_t>(count)}, classes);
    require_memory(
        4.0 * static_cast<double>(count) * static_cast<double>(shape.pixels() * shape.channels),
        "the images", "ask for fewer at a time");
    return {.images = {count, shape.height, shape.width, shape.channels},
            .batch_size = shape.batch,
            .class_count = classes,
            .low_res = low_res,
            .process = plan_process(model.config.diffusion, options)};
}

void sample_run(adm_model& model, const adm_sample_options& options, std::span<float> images) {
    const Plan plan = plan_run(model, options);
    require_capacity(images, plan.images.size());
    adm_model* guide = options.classifier;
    std::mutex no_guide;
    const std::scoped_lock lock(model.running, guide != nullptr ? guide->running : no_guide);
    const Index count = plan.images.batch;
    Progress progress(options, count * std::ssize(plan.process.steps));
    for (Index first = 0; first < count; first += plan.batch_size) {
        sample_batch(model, options, plan, {first, std::min(plan.batch_size, count - first)},
                     progress, images);
    }
}

}  // namespace adm
