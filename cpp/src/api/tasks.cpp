#include "api/tasks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "sampling/degradations.h"
#include "sampling/filling.h"

namespace adm {
namespace {

using Options = adm_sample_options;

// An edit's noise, for each pixel of the model's side: a larger image averages more of it away.
// docs/restoring.md has the measurements.
constexpr double edit_noise_per_pixel = 0.5 / 32;
// No value of an image lies further from 0, but for the noise that the caller has declared.
constexpr double image_bound = 4;
constexpr double any_finite = std::numeric_limits<float>::max();
constexpr Index max_picture_pixels = Index{1} << 26;
constexpr Index max_kernel_side = 257;
// Rounding, compression and a kernel that is not quite right all count as noise, and are not white.
constexpr double least_blur_noise = 0.01;
// A restoration starts from noise that just drowns what its guess gets wrong: more of it would only
// spend steps. These levels are for images from -1 to 1. docs/restoring.md has the measurements.
constexpr double sigma_per_depth_and_contrast = 0.6;
constexpr double subject_sigma_per_pixel = 1.5 / 32;
constexpr double least_first_sigma = 0.1;
constexpr double first_sigma_per_factor = 0.25;
constexpr double last_inpainting_sigma = 0.02;
constexpr double last_upscaling_sigma = 0.05;
constexpr double deepest_calm_hole = 6;
constexpr Index greatest_calm_factor = 4;
constexpr double least_denoising_sigma = 1e-5;

void require_planes(const char* name, const Planes& image, Index channels, double bound,
                    const char* remedy) {
    const auto [batch, height, width, given] = image.shape;
    if (image.data == nullptr) fail(Fault::argument, "this task needs ", name, "; pass it");
    if (given != channels || std::min(height, width) < 1 || height * width > max_picture_pixels) {
        fail(Fault::argument, name, " is ", width, "x", height, " with ", given, " channels; use ",
             channels, " channels, in the order [batch, channels, height, width], and 1 to ",
             max_picture_pixels, " pixels");
    }
    const std::span values(image.data, image.shape.size());
    const auto is_bad = [most = static_cast<float>(bound)](float value) {
        return !(std::abs(value) <= most);
    };
    if (std::ranges::count_if(values, is_bad) == 0) return;  // unlike a search, this is vectorised
    const float bad = *std::ranges::find_if(values, is_bad);
    if (!std::isfinite(bad))
        fail(Fault::argument, name, " holds NaN or infinity; pass finite values");
    fail(Fault::argument, name, " holds ", bad, "; ", remedy);
}

void require_picture(const char* name, const Planes& image, Index channels, double noise = 0) {
    require_planes(name, image, channels, image_bound + 6 * noise,
                   "images run from -1 to 1, so pass pixels / 127.5 - 1");
}

void take_size(Plan& plan, const adm_model& model, Index height, Index width) {
    const Index scale = model.config.scale();
    plan.images.height = height;
    plan.images.width = width;
    plan.state.height = divide_up(height, scale);
    plan.state.width = divide_up(width, scale);
    if (!plan.takes_any_size && (height % scale != 0 || width % scale != 0)) {
        fail(Fault::argument, "the model cannot take a size of ", width, "x", height,
             "; make both sides multiples of ", scale * model.config.program.size_multiple());
    }
    if (plan.images.pixels() > max_picture_pixels)
        fail(Fault::argument, "the result is past the limit of ", max_picture_pixels,
             " pixels; crop the image, or lower the factor");
}

void take_size_of(const Planes& input, Plan& plan, const Options& options, const adm_model& model,
                  Index factor = 1) {
    if (options.height != 0 || options.width != 0)
        fail(Fault::argument, "the input decides the size; leave the width and height out");
    take_size(plan, model, factor * input.shape.height, factor * input.shape.width);
}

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

// The task's input is A x. `make` gives A, for some images and a box of their canvas.
using MakeOperator = std::function<std::shared_ptr<const LinearOperator>(
    const Shape& canvas, const Shape& measured, Range images, const Box& box)>;

void measure(Plan& plan, const Options& options, const adm_model& model, Index channels,
             Index factor, const MakeOperator& make) {
    plan.noise_level = std::isnan(options.noise_level) ? 0 : options.noise_level;
    const double noise = 2 * plan.noise_level;  // a share of the images' span
    require_picture("the image", plan.image, channels, noise);
    take_size_of(plan.image, plan, options, model, factor);
    plan.measure = [=, input = plan.image, own_channels = plan.images.channels](Range images,
                                                                                const Box& box) {
        // Only inpainting has a box that does not start at the corner.
        const auto within = [&](Range range, Index length) {
            return Range{range.first, std::min(range.count / factor, length - range.first)};
        };
        const Box seen{within(box.rows, input.shape.height),
                       within(box.columns, input.shape.width)};
        return Measurement{make(box.shape(images.count, own_channels),
                                seen.shape(images.count, channels), images, seen),
                           cut_out(input.from(images.first), seen, images.count),
                           std::vector(images.count, noise)};
    };
}

void measure_means(Plan& plan, const Options& options, const adm_model& model, Index channels,
                   Index factor, const Planes& mask = {}) {
    plan.walk.repeats = options.resample;
    measure(plan, options, model, channels, factor,
            [=](const Shape& canvas, const Shape& measured, Range images, const Box& box) {
                return std::make_shared<Averaging>(
                    canvas, measured, factor,
                    mask.data != nullptr ? cut_out(mask.from(images.first), box, images.count)
                                         : Images{});
            });
}

Planes mask_of(const Plan& plan, const Options& options) {
    const Planes mask = planes_of(options.mask, options.num_samples, "the mask");
    require_planes("the mask", mask, 1, 2, "pass 1 for the hole, and 0 for the rest");
    if (mask.shape.height != plan.image.shape.height ||
        mask.shape.width != plan.image.shape.width) {
        fail(Fault::argument, "the mask is ", mask.shape.width, "x", mask.shape.height,
             ", and the image ", plan.image.shape.width, "x", plan.image.shape.height,
             "; give them one size");
    }
    return mask;
}

bool has_literal_levels(const Options& options) {
    return options.respacing != nullptr || options.sigmas.data != nullptr;
}

// Levels that are spelt out are walked as the method's own code walks them, from pure noise.
void descend(Plan& plan, const Options& options, Plan::Descent descent) {
    if (has_literal_levels(options)) return;
    plan.descent = std::move(descent);
    if (options.callback == nullptr && options.guidance == nullptr) return;
    Plan::Opening shared{0, true};  // the caller's functions see all images at once
    for (Index image = 0; image < options.num_samples; ++image) {
        const auto [sigma, is_calm] = plan.descent.opening(image, box_of(plan.state));
        shared = {std::max(shared.sigma, sigma), shared.is_calm && is_calm};
    }
    plan.descent.opening = [=](Index /*image*/, const Box& /*box*/) { return shared; };
}

// DDNM heeds a noisy measurement only at levels above the noise that it brings, so they end there.
Plan::Descent above_noise(const Plan::Descent& clean, const Plan& plan, Index factor) {
    const double brought = 2 * plan.noise_level * static_cast<double>(factor);
    const auto opening = [=](Index image, const Box& box) {
        const auto [sigma, is_calm] = clean.opening(image, box);
        return Plan::Opening{std::max(sigma, 4 * brought), is_calm};
    };
    return {opening, std::max(clean.last_sigma, 1.01 * brought)};
}

void inpaint(Plan& plan, const Options& options, const adm_model& model) {
    measure_means(plan, options, model, plan.images.channels, 1,
                  planes_of(options.mask, options.num_samples, "the mask"));
    const Planes mask = mask_of(plan, options);
    if (plan.noise_level == 0) plan.holes = mask;
    const auto opening = [mask, input = plan.image, side = std::sqrt(model.config.image.pixels())](
                             Index image, const Box& box) {
        const Images holes = cut_out(mask.from(image), box, 1);
        const Images known = cut_out(input.from(image), box, 1);
        const std::vector<int32_t> depths = depths_of({box.shape(1, 1), holes.data()});
        const double depth = std::ranges::max(depths);
        const double contrast =
            contrast_around({box.shape(1, input.shape.channels), known.data()}, depths);
        // From half the model's side, a hole may hide a whole subject, of which its rim shows
        // nothing.
        const double for_subject = subject_sigma_per_pixel * side * std::pow(4 * depth / side, 6);
        return Plan::Opening{
            std::max({sigma_per_depth_and_contrast * std::max(depth, 2.5) * contrast, for_subject,
                      least_first_sigma}),
            depth <= deepest_calm_hole && 4 * depth < side};
    };
    descend(plan, options, above_noise({opening, last_inpainting_sigma}, plan, 1));
}

void upscale(Plan& plan, const Options& options, const adm_model& model) {
    plan.factor = options.factor != 0 ? options.factor : 2;
    measure_means(plan, options, model, plan.images.channels, plan.factor);
    const Plan::Opening first{first_sigma_per_factor * static_cast<double>(plan.factor),
                              plan.factor <= greatest_calm_factor};
    descend(plan, options,
            above_noise(
                {[=](Index /*image*/, const Box& /*box*/) { return first; }, last_upscaling_sigma},
                plan, plan.factor));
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

void colorize(Plan& plan, const Options& options, const adm_model& model) {
    if (model.config.image.channels == 1)
        fail(Fault::argument, "a grey model cannot colorize; use a colour one");
    const Index channels = plan.image.shape.channels == 1 ? 1 : plan.images.channels;
    measure_means(plan, options, model, channels, 1);
    plan.measure = [in_colour = plan.measure](Range images, const Box& box) {
        const auto [a, y, noise] = in_colour(images, box);
        Shape grey = a->measured;
        grey.channels = 1;
        return Measurement{std::make_shared<Averaging>(a->canvas, grey, 1),
                           Averaging(a->measured, grey, 1).apply(y), noise};
    };
}

Blur::Kernel kernel_of(const Options& options) {
    const Planes kernel = planes_of(options.kernel, 1, "the kernel");
    if ((kernel.data != nullptr) == (options.blur != 0))
        fail(Fault::argument, "deblurring needs either a kernel or a Gaussian's blur; give one");
    if (kernel.data == nullptr) return Blur::gaussian(options.blur);
    if (std::max(kernel.shape.height, kernel.shape.width) > max_kernel_side)
        fail(Fault::argument, "the kernel is past the limit of ", max_kernel_side,
             " pixels a side; crop it");
    require_planes("the kernel", kernel, 1, any_finite, "");
    const std::span values(kernel.data, kernel.shape.pixels());
    const auto add_size = [](double total, float value) { return total + std::abs(value); };
    if (!(std::accumulate(values.begin(), values.end(), 0.0) >
          std::accumulate(values.begin(), values.end(), 0.0, add_size) / 100))
        fail(Fault::argument,
             "the kernel's weights have no positive sum, so it is no blur; pass what the blur "
             "makes of one bright point");
    return Blur::kernel_of(kernel);
}

void deblur(Plan& plan, const Options& options, const adm_model& model) {
    measure(plan, options, model, plan.images.channels, 1,
            [kernel = kernel_of(options), threads = model.backend.threads(), input = plan.image,
             is_literal = has_literal_levels(options)](
                const Shape& canvas, const Shape& measured, Range images,
                const Box& box) -> std::shared_ptr<const LinearOperator> {
                const Blur blur(canvas, measured, kernel, threads);
                if (is_literal) return std::make_shared<Blur>(blur);
                return as_edges_show(blur, cut_out(input.from(images.first), box, images.count));
            });
    if (!std::isnan(options.noise_level)) return;
    plan.noise_level = NAN;
    plan.measure = [as_stated = plan.measure, input = plan.image](Range images, const Box& box) {
        Measurement found = as_stated(images, box);
        for (Index i = 0; i < images.count; ++i)
            found.noise[i] = std::max(noise_in(input.from(images.first + i)), least_blur_noise);
        return found;
    };
}

// The picture is a state of the walk as it stands. One step gives the mean of all that it may show.
void denoise(Plan& plan, const Options& options, const adm_model& model) {
    if (has_literal_levels(options))
        fail(Fault::argument, "the image's noise sets the levels; give a noise level, or steps");
    measure(plan, options, model, plan.images.channels, 1,
            [](const Shape& canvas, const Shape& measured, Range /*images*/, const Box& /*box*/) {
                return std::make_shared<Averaging>(canvas, measured, 1);
            });
    plan.noise_level = options.noise_level;
    const auto opening = [input = plan.image, stated = 2 * options.noise_level](
                             Index image, const Box& /*box*/) {
        return Plan::Opening{std::max(std::isnan(stated) ? noise_in(input.from(image)) : stated,
                                      least_denoising_sigma)};
    };
    descend(plan, options, {opening, last_inpainting_sigma, true});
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
