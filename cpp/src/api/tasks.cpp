#include "api/tasks.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace adm {
namespace {

using Options = adm_sample_options;

// An edit's noise, for each pixel of the model's side: a larger image averages more of it away.
// docs/restoring.md has the measurements.
constexpr double edit_noise_per_pixel = 0.5 / 32;
// No value of an image lies further from 0, but for the noise that the caller has declared.
constexpr double image_bound = 4;

void require_planes(const char* name, const Planes& image, Index channels, double bound,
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
    require_planes(name, image, channels, image_bound + 6 * noise,
                   "images run from -1 to 1, so pass pixels / 127.5 - 1");
}

void take_size_of_input(Plan& plan, const Options& options, Index factor = 1) {
    if (options.height != 0 || options.width != 0)
        fail(Fault::argument, "the input decides the size; leave the width and height out");
    plan.images.height = factor * plan.image.shape.height;
    plan.images.width = factor * plan.image.shape.width;
}

void generate(Plan& plan, const Options& options, const ModelConfig& model) {
    Shape& size = plan.images;
    if (plan.image.data != nullptr) {
        require_planes("the noise", plan.image, size.channels, INFINITY, "");
        plan.start = {.of_input = plan.start.of_noise, .of_noise = 0};
        take_size_of_input(plan, options);
    } else if (plan.low_res.data != nullptr) {
        size.height = size.height * plan.low_res.shape.height / model.low_res_size;
        size.width = size.width * plan.low_res.shape.width / model.low_res_size;
    }
    if (plan.low_res.data != nullptr) require_picture("low_res", plan.low_res, size.channels);
    if (options.height != 0) size.height = options.height;
    if (options.width != 0) size.width = options.width;
}

void measure(Plan& plan, const Options& options, const Degradation::Kind& kind) {
    plan.measurement = kind;
    plan.walk.measurement_noise = 2 * options.noise_level;  // a share of the images' span
    plan.walk.repeats = options.resample;
    const bool is_grey = kind.greys && plan.image.shape.channels == 1;
    require_picture("the image", plan.image, is_grey ? 1 : plan.images.channels,
                    plan.walk.measurement_noise);
    take_size_of_input(plan, options, kind.factor);
}

void inpaint(Plan& plan, const Options& options, const ModelConfig& /*model*/) {
    const Planes mask = planes_of(options.mask, options.num_samples, "the mask");
    measure(plan, options, {.mask = mask});
    require_planes("the mask", mask, 1, 2, "pass 1 for the hole, and 0 for the rest");
    if (mask.shape.height != plan.images.height || mask.shape.width != plan.images.width) {
        fail(Fault::argument, "the mask is ", mask.shape.width, "x", mask.shape.height,
             ", and the image ", plan.images.width, "x", plan.images.height,
             "; give them one size");
    }
}

void upscale(Plan& plan, const Options& options, const ModelConfig& /*model*/) {
    measure(plan, options, {.factor = options.factor});
}

void colorize(Plan& plan, const Options& options, const ModelConfig& model) {
    if (model.image.channels == 1)
        fail(Fault::argument, "a grey model cannot colorize; use a colour one");
    measure(plan, options, {.greys = true});
}

// SDEdit: the last steps, from the noised image.
void edit(Plan& plan, const Options& options, const ModelConfig& model) {
    require_picture("the image", plan.image, model.image.channels);
    take_size_of_input(plan, options);
    std::vector<Level>& levels = plan.walk.levels;
    const auto clean = levels.end() - 1;
    const auto steps = static_cast<double>(levels.size() - 1);
    const double wanted = edit_noise_per_pixel * std::sqrt(model.image.pixels());
    const auto nearest = std::ranges::min_element(
        levels.begin(), clean, {},
        [&](const Level& level) { return std::abs(std::log(level.sigma() / wanted)); });
    plan.strength = std::isnan(options.strength) ? static_cast<double>(clean - nearest) / steps
                                                 : options.strength;
    levels.erase(levels.begin(), clean - std::max<Index>(std::llround(plan.strength * steps),
                                                         plan.strength > 0 ? 1 : 0));
    plan.start = {levels[0].signal, levels[0].noise};
}

// The sampler's way, from the image up to the noisiest level.
void invert(Plan& plan, const Options& options, const ModelConfig& model) {
    require_picture("the image", plan.image, model.image.channels);
    take_size_of_input(plan, options);
    std::vector<Level>& levels = plan.walk.levels;
    levels.pop_back();
    if (levels.size() < 2) fail(Fault::argument, "one step cannot invert; ask for at least 2");
    std::ranges::reverse(levels);
    plan.start = {.of_input = 1, .of_noise = 0};
}

// In the order of adm_task. docs/restoring.md has the measurements behind the steps.
constexpr std::array<Task, 6> tasks{{
    {"generate", nullptr, 0, false, generate},
    {"inpaint", &null_space_sampler, 0, true, inpaint},
    {"upscale", &null_space_sampler, 25, true, upscale},
    {"colorize", &null_space_sampler, 0, true, colorize},
    {"edit", nullptr, 0, true, edit},
    {"invert", nullptr, 0, false, invert},
}};

}  // namespace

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
