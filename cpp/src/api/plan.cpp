#include "api/plan.h"

#include <algorithm>
#include <cmath>

#include "api/options.h"
#include "api/tasks.h"
#include "sampling/inversion.h"

namespace adm {
namespace {

using Options = adm_sample_options;

std::string usual_sampler(const Options& options, const adm_model& model) {
    if (const char* own = model.parameterisation->own_sampler) return own;
    if (!std::isnan(options.eta)) return "ddim";
    if (options.task == ADM_EDIT && !is_guided(options))
        return "dpmpp2m";  // a strength is a share of even steps
    std::string preferred = is_guided(options) ? "ddpm" : model.config.diffusion.sampler;
    // Fresh noise would wash out the noise that is given, or that an inversion finds.
    const bool needs_first_noise =
        !task_of(options).takes_any_size && options.image.data != nullptr;
    if (!preferred.empty() &&
        !(needs_first_noise && sampler_named(preferred).adds_noise(model.config.diffusion.eta)))
        return preferred;
    // The weights of ipndm need levels that suit them.
    return has_literal_levels(options) ? "dpmpp2m" : "ipndm";
}

const Sampler& plan_sampler(const Options& options, const Task& task, const adm_model& model) {
    if (task.own_sampler != nullptr) {
        if (options.sampler == nullptr) return *task.own_sampler;
        fail(Fault::argument, "this task has a sampler of its own; leave the sampler out");
    }
    const Sampler& sampler =
        sampler_named(options.sampler != nullptr ? options.sampler : usual_sampler(options, model));
    const char* own = model.parameterisation->own_sampler;
    if (options.task == ADM_INVERT && own != nullptr)
        fail(Fault::argument, "a ", own, " model has no way back to its noise; use its teacher");
    if (own != nullptr ? &sampler != find_sampler(own) : sampler.needs_finished_samples) {
        fail(Fault::argument, "the ", sampler.name, " sampler does not suit this model, which is ",
             own != nullptr ? "a" : "no", " consistency model; leave the sampler out");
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
std::vector<Level> plan_levels(const Schedule& schedule, const Options& options, const Task& task,
                               const Sampler& sampler) {
    if (int{options.steps != 0} + int{options.respacing != nullptr} +
            int{options.sigmas.data != nullptr} >
        1)
        fail(Fault::argument, "steps, a respacing and sigmas each set the levels; leave one out");
    if (options.sigmas.data != nullptr) return levels_of_sigmas(schedule, options.sigmas);
    if (options.respacing != nullptr) return respaced_levels(schedule, options.respacing);
    Index usual = task.usual_steps != 0 ? task.usual_steps : sampler.usual_steps;
    if (const DiffusionConfig& own = schedule.config();
        own.steps != 0 && &sampler == find_sampler(own.sampler))
        usual = own.steps;
    if (!schedule.is_continuous()) usual = std::min(usual, schedule.steps());
    const Index count = options.steps != 0 ? options.steps : usual;
    // On a cosine schedule the noisiest step has next to no signal, so unclipped guidance explodes.
    if (is_guided(options) && sampler.guidance == Sampler::after_clipping)
        return strided_levels(schedule, count);
    return sampler.spacing(schedule, count);
}

Walk plan_walk(const adm_model& model, const Options& options, const Task& task,
               const Sampler& sampler) {
    Walk walk{.levels = plan_levels(model.schedule, options, task, sampler),
              .eta = options.eta,
              .least_sigma = model.schedule.least_sigma(),
              .repeats = sampler.repeats,
              .model = &model.config};
    const bool is_files =
        options.sampler == nullptr && &sampler == find_sampler(model.config.diffusion.sampler);
    if (std::isnan(walk.eta))
        walk.eta = is_files && sampler.has_eta ? model.config.diffusion.eta : task.usual_eta;
    // A consistency model's estimate is a sample, which leaves no noise to keep.
    if (std::isnan(options.eta) && walk.eta > 0 && model.parameterisation->own_sampler != nullptr)
        walk.eta = 1;
    if (walk.eta > 0 && !sampler.has_eta)
        fail(Fault::argument, "the ", sampler.name,
             " sampler has no eta; leave it out, or use ddim");
    // A variance that suits one step of training leaves speckle when it is stretched over many.
    // Only the learned range scales with the step. The literal options stay as others have them.
    const Variance trained = model.config.diffusion.variance;
    if (has_literal_levels(options) || std::ssize(walk.levels) == model.schedule.steps() ||
        trained == Variance::learned_range) {
        walk.variance = trained;
    }
    walk.levels.emplace_back();
    return walk;
}

// Over the state, where any of a latent's pixels is in a hole.
Images holes_of_state(const Planes& mask, const Shape& state, Index scale) {
    Images holes(state.pixels(), 0);
    for (Index y = 0; y < mask.shape.height; ++y) {
        for (Index x = 0; x < mask.shape.width; ++x) {
            float& hole = holes[y / scale * state.width + x / scale];
            hole = std::max(hole, mask.data[y * mask.shape.width + x]);
        }
    }
    return holes;
}

std::vector<Region> regions_around(const Planes& mask, const Plan& plan, const adm_model& model) {
    if (!model.decoder) return around_holes(mask, plan.canvas, plan.window);
    const Images holes = holes_of_state(mask, plan.state, model.config.scale());
    std::vector<Region> regions =
        around_holes({box_of(plan.state).shape(1, 1), holes.data()}, plan.canvas, plan.window);
    for (Region& region : regions)  // the decoder looks at all of it
        region.windows = whole_canvas(region.box.shape(1, 1), plan.window).windows;
    return regions;
}

void plan_canvas(Plan& plan, const adm_model& model, const Options& options) {
    Shape& canvas = plan.canvas = plan.state;
    Shape& window = plan.window = plan.state;
    if (plan.takes_any_size) {
        const Index multiple = model.config.program.size_multiple();
        for (const auto side : {&Shape::height, &Shape::width}) {
            window.*side = round_up(std::min(canvas.*side, model.config.window().*side), multiple);
            canvas.*side = std::max(canvas.*side, window.*side);
        }
    }
    model.network.check_shape(window);
    if (plan.holes.data == nullptr || canvas == window || is_watched(options)) {
        plan.regions = {{whole_canvas(canvas, window)}};
    } else {
        for (Index image = 0; image < plan.holes.shape.batch; ++image)
            plan.regions.push_back(regions_around(plan.holes.from(image), plan, model));
    }
    const auto fitting = [&](Index pixels) {
        const adm_model& guide = options.classifier != nullptr ? *options.classifier : model;
        pixels *= plan.passes_at_once();
        return std::min(model.network.usual_batch(pixels), guide.network.usual_batch(pixels));
    };
    Index largest = 1;
    for (const Region& region : plan.regions[0]) largest = std::max(largest, region.box.pixels());
    plan.full_batch = is_watched(options) ? options.num_samples : fitting(largest);
    if (options.batch_size != 0) plan.full_batch = options.batch_size;
    if (plan.regions.size() > 1) plan.full_batch = 1;
    const bool is_windowed = canvas != window;
    window.batch = canvas.batch = std::min<Index>(plan.full_batch, options.num_samples);
    if (is_windowed)
        window.batch = options.batch_size != 0 ? options.batch_size : fitting(window.pixels());
    model.network.check_shape({window.batch * plan.passes_at_once(), window.height, window.width});
}

void check_guide(const adm_model& model, const adm_sample_options& options, const Shape& shape) {
    const adm_model& guide = *options.classifier;
    const auto refuse = [&](const auto&... cause) {
        fail(Fault::argument, guide.file.path(), ": ", cause...,
             "; use the classifier that belongs to ", model.file.path());
    };
    const Shape& theirs = guide.config.image;
    const Shape& ours = model.config.image;
    const Index classes = model.config.program.class_count;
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
    if (classes != 0 && classes != guide.config.out_channels()) {
        refuse("the classifier has ", guide.config.out_channels(), " classes, and the model ",
               classes);
    }
    guide.network.check_shape(shape);
}

Plan plan_as_asked(const adm_model& model, const Options& options) {
    model.require_diffusion();
    check_ranges(options);
    const Task& task = task_of(options, model);
    const ModelConfig& config = model.config;
    const Index count = options.num_samples;
    Plan plan{.images = {.channels = config.picture_channels()},
              .state = config.image,
              .takes_any_size = task.takes_any_size,
              .class_count = config.program.class_count,
              .condition = planes_of(options.condition, count, "the condition"),
              .low_res = planes_of(options.low_res, count, "low_res"),
              .guidance_scale = std::isnan(options.guidance_scale) || config.null_class < 0
                                    ? 1
                                    : options.guidance_scale,
              .image = planes_of(options.image, count, "the input"),
              .sampler = &plan_sampler(options, task, model)};
    // A struct that was zeroed, and not initialised, asks for nothing.
    if (config.null_class < 0 && options.guidance_scale != 0 &&
        std::abs(options.guidance_scale - 1) > 0) {
        fail(Fault::argument, model.file.path(),
             ": the model has no empty class to guide away from; convert it with --null_class, or "
             "leave the guidance scale out");
    }
    plan.walk = plan_walk(model, options, task, *plan.sampler);
    plan.steps = plan.walk.steps();
    // Without steps a model starts from noise of the level's own size, and with them from unit
    // noise.
    if (model.schedule.is_continuous() && plan.sampler != &fitted_sampler)
        plan.start.of_noise = plan.walk.levels[0].noise;
    task.prepare(plan, options, model);
    plan_canvas(plan, model, options);
    // Against the whole limit, since the caller may hold their memory already.
    require_memory(4.0 * static_cast<double>(count) * static_cast<double>(plan.images.size()),
                   memory_limit(), "the images", "ask for fewer at a time");
    plan.images.batch = count;
    if (options.classifier != nullptr) {
        check_guide(model, options, plan.window);
        plan.class_count = options.classifier->config.out_channels();
    }
    if (options.labels != nullptr)
        check_labels({options.labels, static_cast<size_t>(count)}, plan.class_count);
    return plan;
}

bool is_as_fitted(const ModelConfig& config, const Options& options, const Plan& plan) {
    const auto passes = std::ssize(config.diffusion.fitted.sigmas);
    return passes > 0 && options.task == ADM_GENERATE && plan.state == config.image &&
           !is_guided(options) && plan.guidance_scale == 1 && std::isnan(options.eta) &&
           (options.steps == 0 || options.steps == passes) && !has_literal_levels(options);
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
    const bool is_named = options.sampler != nullptr;
    if (is_named && find_sampler(options.sampler) != &fitted_sampler)
        return plan_as_asked(model, options);
    Options chosen = options;
    chosen.sampler = nullptr;
    Plan usual = plan_as_asked(model, chosen);
    chosen.sampler = fitted_sampler.name;
    if (is_as_fitted(model.config, options, usual)) return plan_as_asked(model, chosen);
    if (!is_named) return usual;
    fail(Fault::argument, model.file.path(),
         model.config.diffusion.fitted.sigmas.empty()
             ? ": the file has no fitted sampler; make one with `adm tune`"
             : ": the fitted sampler only samples, unguided, at its own size and steps; leave the "
               "sampler out");
}

std::string settings_of(const adm_model& model, const Options& options, const Plan& plan) {
    Options settled = options;
    settled.sampler = plan.sampler->name;
    settled.steps = static_cast<int32_t>(plan.steps);
    settled.eta = plan.walk.eta > 0 || plan.measure ? plan.walk.eta : NAN;
    if (plan.descent.opening) settled.eta = options.eta;  // or else it goes by the input
    settled.factor = static_cast<int32_t>(plan.factor);
    settled.guidance_scale = plan.guidance_scale == 1 ? NAN : plan.guidance_scale;
    settled.strength = plan.strength;
    settled.noise_level = plan.noise_level;
    if (!is_guided(options)) settled.classifier_scale = NAN;
    return join("model_checksum=", model.checksum, "\ndevice=", model.backend.device().kind,
                "\nkernels=", model.backend.kernels(), "\nprecision=", model.backend.precision(),
                "\nsize=", plan.images.width, "x", plan.images.height, "\n", recorded(settled));
}

}  // namespace adm
