#include "api/plan.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "api/options.h"
#include "api/tasks.h"
#include "sampling/inversion.h"

namespace adm {
namespace {

using Options = adm_sample_options;

bool is_guided(const Options& options) {
    return options.classifier != nullptr || options.guidance != nullptr;
}

std::string usual_sampler(const Options& options, const DiffusionConfig& model) {
    if (model.prediction == "consistency") return "consistency";
    if (!std::isnan(options.eta)) return "ddim";
    if (options.task == ADM_EDIT && !is_guided(options))
        return "dpmpp2m";  // a strength is a share of even steps
    const std::string preferred = is_guided(options) ? "ddpm" : model.sampler;
    // Fresh noise would wash out the noise that is given, or that an inversion finds.
    const bool needs_first_noise = options.task != ADM_EDIT && options.image.data != nullptr;
    if (!preferred.empty() && !(needs_first_noise && sampler_named(preferred).adds_noise(0)))
        return preferred;
    const bool is_literal = options.respacing != nullptr || options.sigmas.data != nullptr;
    return is_literal ? "dpmpp2m" : "ipndm";  // whose weights need levels that suit them
}

const Sampler& plan_sampler(const Options& options, const Task& task,
                            const DiffusionConfig& model) {
    if (task.own_sampler != nullptr) {
        if (options.sampler == nullptr) return *task.own_sampler;
        fail(Fault::argument, "this task has a sampler of its own; leave the sampler out");
    }
    const Sampler& sampler =
        sampler_named(options.sampler != nullptr ? options.sampler : usual_sampler(options, model));
    const std::string_view name = sampler.name;
    if (options.task == ADM_INVERT && model.prediction == "consistency")
        fail(Fault::argument, "a consistency model has no way back to its noise; use its teacher");
    if ((name == "consistency") != (model.prediction == "consistency")) {
        fail(Fault::argument, "the ", name, " sampler does not suit this model, which is ",
             name == "consistency" ? "no" : "a", " consistency model; leave the sampler out");
    }
    return sampler;
}

std::vector<Level> levels_of_sigmas(const Schedule& schedule, const adm_reals& given) {
    std::span sigmas(given.data, std::max(given.count, 0));
    if (!sigmas.empty() && sigmas.back() == 0) sigmas = sigmas.first(sigmas.size() - 1);
    std::vector<Level> levels;
    for (const double sigma : sigmas) levels.push_back(schedule.at_sigma(sigma));
    if (sigmas.empty() || sigmas.back() == 0 ||
        std::ranges::adjacent_find(sigmas, std::less_equal{}) != sigmas.end())
        fail(Fault::argument, "the sigmas do not fall; give them from the highest down, above 0");
    return levels;
}

// From the noisiest down, without the clean one.
std::vector<Level> plan_levels(const Schedule& schedule, const Options& options,
                               const Sampler& sampler) {
    if (int{options.steps != 0} + int{options.respacing != nullptr} +
            int{options.sigmas.data != nullptr} >
        1)
        fail(Fault::argument, "steps, a respacing and sigmas each set the levels; leave one out");
    if (options.sigmas.data != nullptr) return levels_of_sigmas(schedule, options.sigmas);
    if (options.respacing != nullptr) return respaced_levels(schedule, options.respacing);
    Index usual =
        task_of(options).usual_steps != 0 ? task_of(options).usual_steps : sampler.usual_steps;
    if (!schedule.is_continuous()) usual = std::min(usual, schedule.steps());
    const Index count = options.steps != 0 ? options.steps : usual;
    // On a cosine schedule the noisiest step has next to no signal, so unclipped guidance explodes.
    if (is_guided(options) && sampler.guidance == Sampler::after_clipping)
        return strided_levels(schedule, count);
    return sampler.spacing(schedule, count);
}

Walk plan_walk(const adm_model& model, const Options& options, const Sampler& sampler) {
    Walk walk{.levels = plan_levels(model.schedule, options, sampler),
              .eta = options.eta,
              .least_sigma = model.schedule.least_sigma(),
              .repeats = sampler.repeats};
    if (std::isnan(walk.eta)) walk.eta = task_of(options).usual_eta;
    // A consistency model's estimate is a sample, which leaves no noise to keep.
    if (std::isnan(options.eta) && walk.eta > 0 &&
        model.config.diffusion.prediction == "consistency")
        walk.eta = 1;
    if (walk.eta > 0 && !sampler.has_eta)
        fail(Fault::argument, "the ", sampler.name,
             " sampler has no eta; leave it out, or use ddim");
    // A variance that suits one step of training leaves speckle when it is stretched over many.
    // Only the learned range scales with the step. The literal options stay as others have them.
    const Variance trained = model.config.diffusion.variance;
    if (options.respacing != nullptr || options.sigmas.data != nullptr ||
        std::ssize(walk.levels) == model.schedule.steps() || trained == Variance::learned_range) {
        walk.variance = trained;
    }
    walk.levels.emplace_back();
    return walk;
}

void plan_canvas(Plan& plan, const adm_model& model, const Options& options, const Task& task) {
    Shape& canvas = plan.canvas = plan.images;
    Shape& window = plan.window = plan.images;
    if (task.takes_any_size) {
        const Index multiple = model.config.unet.size_multiple();
        for (const auto side : {&Shape::height, &Shape::width}) {
            window.*side = round_up(std::min(canvas.*side, model.config.image.*side), multiple);
            canvas.*side = std::max(canvas.*side, window.*side);
        }
    }
    model.network.check_shape(window);
    // The caller's functions see all images at once and whole, as they would in PyTorch.
    const bool is_watched = options.callback != nullptr || options.guidance != nullptr;
    if (plan.holes.data == nullptr || canvas == window || is_watched) {
        plan.regions = {{whole_canvas(canvas, window)}};
    } else {
        for (Index image = 0; image < plan.holes.shape.batch; ++image)
            plan.regions.push_back(around_holes(plan.holes.from(image), canvas, window));
    }
    const auto fitting = [&](Index pixels) {
        const adm_model& guide = options.classifier != nullptr ? *options.classifier : model;
        return std::min(model.network.usual_batch(pixels), guide.network.usual_batch(pixels));
    };
    Index largest = 1;
    for (const Region& region : plan.regions[0]) largest = std::max(largest, region.box.pixels());
    plan.full_batch = is_watched ? options.num_samples : fitting(largest);
    if (options.batch_size != 0) plan.full_batch = options.batch_size;
    if (plan.regions.size() > 1) plan.full_batch = 1;
    const bool is_windowed = canvas != window;
    window.batch = canvas.batch = std::min<Index>(plan.full_batch, options.num_samples);
    if (is_windowed)
        window.batch = options.batch_size != 0 ? options.batch_size : fitting(window.pixels());
    model.network.check_shape(window);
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
    if (model.schedule.is_continuous())
        fail(Fault::argument,
             "a classifier counts steps of training, and this model has none; guide it by a "
             "function");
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
    guide.network.check_shape(shape);
}

}  // namespace

Index Plan::passes() const {
    return is_inversion ? passes_to_invert(*sampler, walk) : walk.passes();
}

Index Plan::work() const {
    Index windows = 0;
    for (const std::vector<Region>& own : regions) {
        for (const Region& region : own) windows += std::ssize(region.windows);
    }
    return windows * (images.batch / std::ssize(regions)) * passes();
}

Plan plan_run(const adm_model& model, const adm_sample_options& options) {
    model.require_diffusion();
    check_ranges(options);
    const Task& task = task_of(options);
    if (task.takes_any_size && model.config.kind == Kind::upsampler) {
        fail(Fault::argument, model.file.path(),
             ": this is an upsampler; sample from it, with low-resolution images");
    }
    const Index count = options.num_samples;
    Plan plan{.images = model.config.image,
              .class_count = model.config.unet.class_count,
              .low_res = planes_of(options.low_res, count, "low_res"),
              .image = planes_of(options.image, count, "the input"),
              .sampler = &plan_sampler(options, task, model.config.diffusion)};
    model.network.check_low_res(plan.low_res);
    plan.walk = plan_walk(model, options, *plan.sampler);
    plan.steps = plan.walk.steps();
    // Without steps a model starts from noise of the level's own size, and with them from unit
    // noise.
    if (model.schedule.is_continuous()) plan.start.of_noise = plan.walk.levels[0].noise;
    task.prepare(plan, options, model);
    plan_canvas(plan, model, options, task);
    // Against the whole limit, since the caller may hold their memory already.
    require_memory(4.0 * static_cast<double>(count) * static_cast<double>(plan.images.size()),
                   memory_limit(), "the images", "ask for fewer at a time");
    plan.images.batch = count;
    if (options.classifier != nullptr) {
        check_guide(model, options, plan.window);
        plan.class_count = options.classifier->config.unet.out_channels;
    }
    if (options.labels != nullptr)
        check_labels({options.labels, static_cast<size_t>(count)}, plan.class_count);
    return plan;
}

std::string settings_of(const adm_model& model, const Options& options, const Plan& plan) {
    std::string lines;
    const auto add = [&](const char* name, const auto&... value) {
        lines += join(std::setprecision(15), name, "=", value..., "\n");
    };
    add("model_checksum", model.checksum);
    add("device", model.backend.device().kind);
    add("kernels", model.backend.kernels());
    add("precision", model.backend.precision());
    add("size", plan.images.width, "x", plan.images.height);
    add("sampler", plan.sampler->name);
    add("steps", plan.steps);
    if (options.respacing != nullptr) add("respacing", options.respacing);
    if (options.sigmas.data != nullptr) {
        std::string sigmas;
        for (const double sigma : std::span(options.sigmas.data, options.sigmas.count))
            sigmas += join(std::setprecision(15), ",", sigma);
        add("sigmas", sigmas.substr(1));
    }
    if (plan.walk.eta > 0 || plan.measure) add("eta", plan.walk.eta);
    if (options.task != ADM_GENERATE) add("task", task_of(options).name);
    if (options.task == ADM_UPSCALE) add("factor", options.factor);
    if (options.task == ADM_EDIT) add("strength", plan.strength);
    if (options.task == ADM_DEBLUR && options.blur != 0) add("blur", options.blur);
    if (plan.measure)
        add("noise_level", std::isnan(plan.noise_level)
                               ? "measured"
                               : join(std::setprecision(15), plan.noise_level));
    if (plan.sampler == &null_space_sampler) add("resample", options.resample);
    if (options.classifier != nullptr) add("classifier_checksum", options.classifier->checksum);
    if (is_guided(options)) add("classifier_scale", options.classifier_scale);
    return lines;
}

}  // namespace adm
