#include "api/run.h"

#include <algorithm>

#include "api/plan.h"
#include "api/progress.h"

namespace adm {
namespace {

// Copies one image to another size: it is cropped, or its last row and column are repeated.
void fit(const Planes& from, const Shape& size, float* to) {
    for (Index c = 0; c < size.channels; ++c) {
        for (Index y = 0; y < size.height; ++y) {
            const float* row =
                from.data +
                (c * from.shape.height + std::min(y, from.shape.height - 1)) * from.shape.width;
            for (Index x = 0; x < size.width; ++x) *to++ = row[std::min(x, from.shape.width - 1)];
        }
    }
}

Degradation degradation_of(const adm_sample_options& options, const Plan& plan, Index index) {
    const Planes image = plan.image.from(index);
    if (options.task == ADM_INPAINT)
        return Degradation::masking(plan.canvas, image, plan.mask.from(index).data);
    if (options.task == ADM_UPSCALE)
        return Degradation::downscaling(plan.canvas, image, options.factor);
    return Degradation::greying(plan.canvas, image);
}

Start start_of(const adm_sample_options& options, const Plan& plan) {
    if (plan.image.data == nullptr || plan.process.sampler == Sampler::null_space)
        return Start::nothing;
    return options.task == ADM_EDIT ? Start::image : Start::state;
}

// The result refers to `inputs`, which is complete but for x and the timesteps.
Networks networks_of(adm_model& model, const adm_sample_options& options, const Inputs& inputs,
                     Progress& progress) {
    const auto bound = [&](Network& network, auto pass, bool labelled, Planes low_res) {
        return [=, &network, &inputs, &progress](std::span<const float> x, float timestep,
                                                 std::span<float> out) {
            const std::vector timesteps(inputs.x.shape.batch, timestep);
            const Inputs own{{inputs.x.shape, x.data()},
                             timesteps,
                             inputs.labels.first(labelled ? inputs.labels.size() : 0),
                             low_res};
            (network.*pass)(own, out.data(), progress.keep_going());
        };
    };
    const UnetConfig& unet = model.config.unet;
    Networks networks{
        .predict = bound(model.network, &Network::forward, unet.class_count > 0, inputs.low_res),
        .has_variance_channels = unet.out_channels != inputs.x.shape.channels,
        .guidance_scale = options.classifier_scale};
    if (options.classifier != nullptr)
        networks.gradient = bound(options.classifier->network, &Network::gradient, true, {});
    return networks;
}

// Before any of it is touched, so that a batch that is too large is refused at once.
void reserve_memory(adm_model& model, adm_model* guide, const Shape& batch) {
    // The sampler has at most ten values for each one of the batch, and a generator for each image.
    double bytes = 10.0 * sizeof(float) * static_cast<double>(batch.size()) +
                   static_cast<double>(batch.batch * sizeof(Noise));
    bytes += model.network.prepare(batch, false);
    if (guide != nullptr) bytes += guide->network.prepare(batch, true);
    require_memory(bytes, memory_left(), "the sampler and the activations",
                   "use a smaller batch or image");
}

void sample_batch(adm_model& model, const adm_sample_options& options, const Plan& plan,
                  Range batch, Progress& progress, float* images) {
    Shape shape = plan.canvas;
    shape.batch = batch.count;
    const Start start = start_of(options, plan);
    reserve_memory(model, options.classifier, shape);
    std::vector<float> canvas(shape.size());
    std::vector<int32_t> labels;
    std::vector<Noise> noise;
    std::vector<Degradation> degradations;
    for (Index i = batch.first; i < batch.end(); ++i) {
        noise.emplace_back(options.seed + i);
        if (start != Start::nothing)
            fit(plan.image.from(i), shape,
                &canvas[(i - batch.first) * shape.pixels() * shape.channels]);
        if (plan.process.sampler == Sampler::null_space)
            degradations.push_back(degradation_of(options, plan, i));
        if (plan.class_count == 0) continue;
        labels.push_back(options.labels != nullptr
                             ? options.labels[i]
                             : label_of_seed(options.seed + i, plan.class_count));
    }

    const Inputs inputs{.x = {shape}, .labels = labels, .low_res = plan.low_res.from(batch.first)};
    sample(plan.process, networks_of(model, options, inputs, progress),
           {canvas, noise, degradations, start}, [&] { progress.advance(batch.count); });
    for (Index i = 0; i < batch.count; ++i) {
        fit(Planes{shape, canvas.data()}.from(i), plan.images,
            images + (batch.first + i) * plan.images.pixels() * shape.channels);
    }
}

}  // namespace

void sample_run(adm_model& model, const adm_sample_options& options, std::span<float> images) {
    const Plan plan = plan_run(model, options);
    require_capacity(images, plan.images.size());
    Turns no_guide;
    const std::scoped_lock lock(
        model.running, options.classifier != nullptr ? options.classifier->running : no_guide);
    const Index count = plan.images.batch;
    Progress progress(options.progress, options.user, count * plan.process.passes());
    for (Index first = 0; first < count; first += plan.canvas.batch) {
        sample_batch(model, options, plan, {first, std::min(plan.canvas.batch, count - first)},
                     progress, images.data());
    }
}

}  // namespace adm
