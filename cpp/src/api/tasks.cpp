#include "api/tasks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "api/inputs.h"
#include "api/restorations.h"

namespace adm {
namespace {

using Options = adm_sample_options;

// An edit's noise, for each pixel of the model's side: a larger image averages more of it away.
// docs/restoring.md has the measurements.
constexpr double edit_noise_per_pixel = 0.5 / 32;

void generate(Plan& plan, const Options& options, const adm_model& model) {
    const ModelConfig& config = model.config;
    model.check_condition(plan.condition, plan.low_res);
    if (plan.low_res.data != nullptr)
        require_picture("low_res", plan.low_res, plan.images.channels);
    const Planes& given = plan.condition.data != nullptr ? plan.condition : plan.image;
    plan.takes_any_size = plan.condition.data != nullptr;
    if (plan.image.data != nullptr) {
        require_planes("the noise", plan.image, config.image.channels, any_finite, "");
        plan.start = {.of_input = plan.start.of_noise, .of_noise = 0};
        if (plan.image.shape.height != given.shape.height ||
            plan.image.shape.width != given.shape.width)
            fail(Fault::argument, "the noise and the condition differ in size; give them one");
    }
    if (given.data != nullptr) return take_size_of(given, plan, options, model, config.scale());
    const auto side = [&](Index asked, Index Shape::* which) {
        const Index usual = config.image.*which * config.scale();
        if (asked != 0) return asked;
        return plan.low_res.data != nullptr
                   ? usual * plan.low_res.shape.*which / config.low_res_size
                   : usual;
    };
    take_size(plan, model, side(options.height, &Shape::height),
              side(options.width, &Shape::width));
}

void take_input_as_trained(Plan& plan, const Options& options, const adm_model& model,
                           Index factor) {
    if (!std::isnan(options.noise_level) || options.resample != 1)
        fail(Fault::argument,
             "a model that was trained for the task takes neither a noise level nor resampling; "
             "leave them out");
    require_picture("the image", plan.image, plan.images.channels);
    take_size_of(plan.image, plan, options, model, factor);
    plan.noise_level = NAN;
}

void inpaint_as_trained(Plan& plan, const Options& options, const adm_model& model) {
    take_input_as_trained(plan, options, model, 1);
    plan.holes = mask_of(plan, options);
}

void upscale_as_trained(Plan& plan, const Options& options, const adm_model& model) {
    const ModelConfig& config = model.config;
    const Index side = config.image.height * config.scale();
    plan.factor = side / config.low_res_size;
    if (side % config.low_res_size != 0)
        fail(Fault::argument, "the model enlarges by no whole factor; use `adm sample --low-res`");
    if (options.factor != 0 && options.factor != plan.factor)
        fail(Fault::argument, "the model was trained to enlarge by ", plan.factor,
             "; leave the factor out");
    take_input_as_trained(plan, options, model, plan.factor);
    plan.low_res = plan.image;
}

// SDEdit: the last steps, from the noised image.
void edit(Plan& plan, const Options& options, const adm_model& model) {
    require_picture("the image", plan.image, plan.images.channels);
    take_size_of(plan.image, plan, options, model);
    std::vector<Level>& levels = plan.walk.levels;
    const auto clean = levels.end() - 1;
    const auto steps = static_cast<double>(levels.size() - 1);
    const double wanted =
        edit_noise_per_pixel * model.config.range.radius() * std::sqrt(model.config.image.pixels());
    const auto nearest = std::ranges::min_element(
        levels.begin(), clean, {},
        [&](const Level& level) { return std::abs(std::log(level.sigma() / wanted)); });
    plan.strength = std::isnan(options.strength) ? static_cast<double>(clean - nearest) / steps
                                                 : options.strength;
    levels.erase(levels.begin(), clean - std::max<Index>(std::llround(plan.strength * steps),
                                                         plan.strength > 0 ? 1 : 0));
    plan.start = {levels[0].signal, levels[0].noise, true};
}

void invert(Plan& plan, const Options& options, const adm_model& model) {
    require_picture("the image", plan.image, plan.images.channels);
    take_size_of(plan.image, plan, options, model);
    if (plan.sampler->adds_noise(plan.walk.eta))
        fail(Fault::argument,
             "a sampler that adds noise cannot invert; use ipndm, or ddim with no eta");
    if (plan.steps < 2) fail(Fault::argument, "one step cannot invert; ask for at least 2");
    plan.is_inversion = true;
    plan.images = plan.state;
    plan.start = {1, plan.start.of_noise, true};
}

// In the order of adm_task. docs/restoring.md has the measurements behind the steps.
constexpr std::array<Task, 8> tasks{{
    {"generate", nullptr, 0, 0, false, generate},
    {"inpaint", &null_space_sampler, 0, 0.85, true, inpaint},
    {"upscale", &null_space_sampler, 25, 0.85, true, upscale},
    {"colorize", &null_space_sampler, 0, 0.85, true, colorize},
    {"edit", nullptr, 0, 0, true, edit},
    {"invert", nullptr, 0, 0, false, invert},
    {"deblur", &proximal_sampler, 0, 1, true, deblur},
    {"denoise", &denoising_sampler, 0, 1, true, denoise},
}};

struct Training {
    Kind kind;
    adm_task asked;
    Task task;
};

constexpr std::array<Training, 2> trainings{{
    {Kind::upsampler, ADM_UPSCALE, {"upscale", nullptr, 0, 0, true, upscale_as_trained}},
    {Kind::inpainter, ADM_INPAINT, {"inpaint", nullptr, 0, 0, true, inpaint_as_trained}},
}};

}  // namespace

const Task& task_of(const adm_sample_options& options, const adm_model& model) {
    const Task& task = task_of(options);
    for (const Training& training : trainings) {
        if (training.kind == model.config.kind && training.asked == options.task)
            return training.task;
    }
    if (options.task == ADM_GENERATE) return task;
    // Our own restorations measure pixels, which a latent model does not work on.
    if (model.config.kind != Kind::unet || (model.decoder && task.own_sampler != nullptr)) {
        fail(Fault::argument, model.file.path(), ": the model was not trained to ", task.name, "; ",
             model.config.kind == Kind::unet
                 ? "it is a latent one, so use `adm sample` or `adm edit`"
                 : model.fitting_use());
    }
    model.check_condition(planes_of(options.condition, options.num_samples, "the condition"),
                          planes_of(options.low_res, options.num_samples, "low_res"));
    return task;
}

const Task& task_of(const adm_sample_options& options) {
    if (options.task < 0 || options.task >= task_count())
        fail(Fault::argument, "the task is ", options.task, "; use an adm_task");
    return tasks.at(options.task);
}

Index task_count() { return std::ssize(tasks); }

std::string task_names() {
    std::string names;
    for (const Task& task : tasks) names += join(names.empty() ? "" : ",", task.name);
    return names;
}

}  // namespace adm
