#include "api/plan.h"

#include <algorithm>
#include <cmath>

namespace adm {
namespace {

// docs/sampling.md has the measurements behind these.
constexpr Sampler default_sampler = Sampler::dpmpp2m;
constexpr Index default_steps = 30;
constexpr Index first_order_steps = 50;  // the default of the other samplers
// Small images share a pass, so that each weight that is read from memory does more work.
constexpr Index pixels_per_pass = 16384;
constexpr Index max_default_batch = 16;
constexpr double null_space_eta = 0.85;
// An edit's noise, for each pixel of the model's side: a larger image averages more of it away.
// docs/restoring.md has the measurements.
constexpr double edit_noise_per_pixel = 0.5 / 32;
// No value of an image lies further from 0, but for the noise that the caller has declared.
constexpr double image_bound = 4;
constexpr Index max_factor = 32;
constexpr Index max_resample = 100;

template <typename Number>
Number within(const char* name, Number value, double least, double most) {
    if (static_cast<double>(value) >= least && static_cast<double>(value) <= most) return value;
    fail(Fault::argument, name, " is ", value, "; use ", least, " to ", most);
}

bool uses_null_space(const adm_sample_options& options) {
    return options.task == ADM_INPAINT || options.task == ADM_UPSCALE ||
           options.task == ADM_COLORIZE;
}

double plan_eta(const adm_sample_options& options) {
    if (std::isnan(options.eta)) return uses_null_space(options) ? null_space_eta : 0;
    return within("eta", options.eta, 0, 1);
}

Sampler plan_sampler(const adm_sample_options& options) {
    const bool noisy = plan_eta(options) > 0;
    if (options.task == ADM_INVERT || uses_null_space(options)) {
        if (options.sampler != nullptr || (noisy && options.task == ADM_INVERT)) {
            fail(Fault::argument,
                 "this task has a sampler of its own; leave the sampler's options out");
        }
        return options.task == ADM_INVERT ? Sampler::inversion : Sampler::null_space;
    }
    if (options.sampler == nullptr) {
        const bool given_noise = options.task == ADM_GENERATE && options.image.data != nullptr;
        if (noisy || given_noise) return Sampler::ddim;  // an inversion is DDIM's
        return options.classifier != nullptr ? Sampler::ddpm : default_sampler;
    }
    const Sampler sampler = sampler_named(options.sampler);
    if (noisy && sampler != Sampler::ddim) {
        fail(Fault::argument, "the ", name_of(sampler),
             " sampler has no eta; leave it out, or use ddim");
    }
    return sampler;
}

// A variance that suits one step of training leaves speckle when it is stretched over many. Only
// the learned range scales with the step. A respacing stays as guided-diffusion has it.
Variance plan_variance(const DiffusionConfig& config, const adm_sample_options& options,
                       Index steps) {
    const bool holds = options.respacing != nullptr || steps == std::ssize(config.betas) ||
                       config.variance == Variance::learned_range;
    return holds ? config.variance : Variance::fixed_small;
}

// Keeps only the last steps, and gives their share.
double plan_edit(const Shape& trained, double strength, std::vector<Step>& steps) {
    const auto count = static_cast<double>(steps.size());
    if (std::isnan(strength)) {
        const double wanted = edit_noise_per_pixel * std::sqrt(trained.pixels());
        const auto first = std::ranges::min_element(steps, {}, [&](const Step& step) {
            return std::abs(std::log(step.sigma() / step.signal() / wanted));
        });
        strength = static_cast<double>(steps.end() - first) / count;
    }
    const Index kept = std::llround(within("the strength", strength, 0, 1) * count);
    steps.erase(steps.begin(), steps.end() - std::max<Index>(kept, strength > 0 ? 1 : 0));
    return strength;
}

Process plan_process(const DiffusionConfig& config, const adm_sample_options& options) {
    if (options.steps != 0 && options.respacing != nullptr) {
        fail(Fault::argument, "both steps and a respacing were given; leave one out");
    }
    const Index total = std::ssize(config.betas);
    const Sampler sampler = plan_sampler(options);
    const Index usual = sampler == default_sampler ? default_steps : first_order_steps;
    const Index count = options.steps != 0 ? options.steps : std::min(usual, total);
    // On a cosine schedule the noisiest step has next to no signal, and guided DDIM blows up there.
    const bool is_ddim = sampler == Sampler::ddim || sampler == Sampler::inversion;
    const auto spaced =
        is_ddim && options.classifier != nullptr ? strided_timesteps : spread_timesteps;
    const std::vector<Index> timesteps = options.respacing != nullptr
                                             ? respace_timesteps(total, options.respacing)
                                             : spaced(total, count);
    Process process{&config, make_schedule(config, timesteps), sampler,
                    plan_variance(config, options, count), plan_eta(options)};
    std::vector<Step>& steps = process.steps;
    if (options.task == ADM_INVERT) {
        if (steps.size() < 2) fail(Fault::argument, "one step cannot invert; ask for at least 2");
        steps = reversed(steps);
    }
    if (uses_null_space(options)) {
        // Images span 2, and the level is a share of that.
        process.noise_level = 2 * within("the noise level", options.noise_level, 0, 1);
        process.repeats = within("resample", options.resample, 1, max_resample);
    }
    return process;
}

void require_image(const char* name, const Planes& image, Index channels, double bound,
                   const char* remedy) {
    const auto [batch, height, width, given] = image.shape;
    if (image.data == nullptr) fail(Fault::argument, "this task needs ", name, "; pass it");
    if (given != channels || std::min(height, width) < 1 ||
        std::max(height, width) > max_image_side) {
        fail(Fault::argument, name, " is ", width, "x", height, " with ", given, " channels; use ",
             channels, " channels, in the order [batch, channels, height, width], and sides of 1 ",
             "to ", max_image_side);
    }
    for (const float value : std::span(image.data, image.shape.size())) {
        if (!std::isfinite(value))
            fail(Fault::argument, name, " holds NaN or infinity; pass finite values");
        if (std::abs(value) > bound) fail(Fault::argument, name, " holds ", value, "; ", remedy);
    }
}

void require_picture(const char* name, const Planes& image, Index channels, double noise = 0) {
    require_image(name, image, channels, image_bound + 6 * noise,
                  "images run from -1 to 1, so pass pixels / 127.5 - 1");
}

// The size of the result where an image or given noise decides it.
Shape size_from_input(const adm_model& model, const adm_sample_options& options, const Plan& plan) {
    Shape shape = model.config.image;
    if (options.task == ADM_COLORIZE && shape.channels == 1) {
        fail(Fault::argument, model.file.path(),
             ": a grey model cannot colorize; use a colour one");
    }
    if (options.task != ADM_GENERATE && options.task != ADM_INVERT &&
        model.config.kind == Kind::upsampler) {
        fail(Fault::argument, model.file.path(),
             ": this is an upsampler; sample from it, with low-resolution images");
    }
    if (options.task == ADM_GENERATE) {
        require_image("the noise", plan.image, shape.channels, INFINITY, "");
    } else {
        const bool is_grey = options.task == ADM_COLORIZE && plan.image.shape.channels == 1;
        require_picture("the image", plan.image, is_grey ? 1 : shape.channels,
                        plan.process.noise_level);
    }
    const Index factor =
        options.task == ADM_UPSCALE ? within("the factor", options.factor, 1, max_factor) : 1;
    shape.height = factor * plan.image.shape.height;
    shape.width = factor * plan.image.shape.width;
    if (options.task == ADM_INPAINT) {
        const Shape& mask = plan.mask.shape;
        require_image("the mask", plan.mask, 1, 2, "pass 1 for the hole, and 0 for the rest");
        if (mask.height != shape.height || mask.width != shape.width) {
            fail(Fault::argument, "the mask is ", mask.width, "x", mask.height, ", and the image ",
                 shape.width, "x", shape.height, "; give them one size");
        }
    }
    if (options.height != 0 || options.width != 0) {
        fail(Fault::argument, "the input decides the size; leave the width and height out");
    }
    return shape;
}

// One image of the result.
Shape plan_size(const adm_model& model, const adm_sample_options& options, const Plan& plan) {
    if (options.task != ADM_GENERATE || plan.image.data != nullptr)
        return size_from_input(model, options, plan);
    Shape shape = model.config.image;
    if (plan.low_res.data != nullptr) {
        require_picture("low_res", plan.low_res, shape.channels);
        shape.height = shape.height * plan.low_res.shape.height / model.config.low_res_size;
        shape.width = shape.width * plan.low_res.shape.width / model.config.low_res_size;
    }
    if (options.height != 0) shape.height = options.height;
    if (options.width != 0) shape.width = options.width;
    return shape;
}

Shape plan_canvas(const adm_model& model, const adm_sample_options& options, Shape shape) {
    if (options.task != ADM_GENERATE && options.task != ADM_INVERT) {
        shape.height = round_up(shape.height, model.config.unet.size_multiple());
        shape.width = round_up(shape.width, model.config.unet.size_multiple());
    }
    model.network.check_shape(shape);
    return shape;
}

Index plan_batch(const adm_sample_options& options, const Shape& canvas) {
    if (options.batch_size != 0) return options.batch_size;
    return std::clamp<Index>(pixels_per_pass / canvas.pixels(), 1, max_default_batch);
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

}  // namespace

Plan plan_run(const adm_model& model, const adm_sample_options& options) {
    if (model.config.kind == Kind::classifier) {
        fail(Fault::argument, model.file.path(), ": a classifier cannot sample; give it as the ",
             "classifier of a diffusion model");
    }
    const Index count = options.num_samples;
    if (count < 1) fail(Fault::argument, count, " samples were asked for; ask for at least 1");
    within("the task", options.task, ADM_GENERATE, ADM_INVERT);
    Plan plan{.class_count = model.config.unet.class_count,
              .low_res = planes_of(options.low_res, count, "low_res"),
              .image = planes_of(options.image, count, "the input"),
              .mask = planes_of(options.mask, count, "the mask"),
              .process = plan_process(model.config.diffusion, options)};
    if (options.task == ADM_EDIT)
        plan.strength = plan_edit(model.config.image, options.strength, plan.process.steps);
    model.network.check_low_res(plan.low_res);
    plan.images = plan_size(model, options, plan);
    plan.canvas = plan_canvas(model, options, plan.images);
    plan.full_batch = plan_batch(options, plan.canvas);
    plan.canvas.batch = std::min(plan.full_batch, count);
    model.network.check_shape(plan.canvas);
    // Against the whole limit, since the caller may hold their memory already.
    require_memory(4.0 * static_cast<double>(count) * static_cast<double>(plan.images.size()),
                   memory_limit(), "the images", "ask for fewer at a time");
    plan.images.batch = count;
    if (options.classifier != nullptr) {
        check_guide(model, options, plan.canvas);
        plan.class_count = options.classifier->config.unet.out_channels;
    }
    if (options.labels != nullptr)
        check_labels({options.labels, static_cast<size_t>(count)}, plan.class_count);
    return plan;
}

}  // namespace adm
