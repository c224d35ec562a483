#include "api/restorations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/inputs.h"
#include "sampling/degradations.h"
#include "sampling/filling.h"

namespace adm {
namespace {

using Options = adm_sample_options;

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

// Of each pixel that is in no hole of the mask, if there is one.
MakeOperator pixels_outside(const Planes& mask = {}) {
    return [=](const Shape& canvas, const Shape& measured, Range images, const Box& box) {
        return std::make_shared<Averaging>(
            canvas, measured, 1,
            mask.data != nullptr ? cut_out(mask.from(images.first), box, images.count) : Images{});
    };
}

void descend(Plan& plan, const Options& options, Plan::Descent descent) {
    if (has_literal_levels(options)) return;  // which start from pure noise
    plan.descent = std::move(descent);
    if (!is_watched(options)) return;
    Plan::Opening shared{0, true};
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

}  // namespace

void inpaint(Plan& plan, const Options& options, const adm_model& model) {
    plan.walk.repeats = options.resample;
    measure(plan, options, model, plan.images.channels, 1,
            pixels_outside(planes_of(options.mask, options.num_samples, "the mask")));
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
    plan.walk.repeats = options.resample;
    // DDNM's own code takes block means, but few small pictures were made so.
    measure(plan, options, model, plan.images.channels, plan.factor,
            [factor = plan.factor, is_literal = has_literal_levels(options)](
                const Shape& canvas, const Shape& measured, Range /*images*/,
                const Box& /*box*/) -> std::shared_ptr<const LinearOperator> {
                if (is_literal) return std::make_shared<Averaging>(canvas, measured, factor);
                return std::make_shared<Reduction>(canvas, measured, factor);
            });
    const Plan::Opening first{first_sigma_per_factor * static_cast<double>(plan.factor),
                              plan.factor <= greatest_calm_factor};
    descend(plan, options,
            above_noise(
                {[=](Index /*image*/, const Box& /*box*/) { return first; }, last_upscaling_sigma},
                plan, plan.factor));
}

void colorize(Plan& plan, const Options& options, const adm_model& model) {
    if (model.config.image.channels == 1)
        fail(Fault::argument, "a grey model cannot colorize; use a colour one");
    const Index channels = plan.image.shape.channels == 1 ? 1 : plan.images.channels;
    plan.walk.repeats = options.resample;
    measure(plan, options, model, channels, 1, pixels_outside());
    plan.measure = [in_colour = plan.measure](Range images, const Box& box) {
        const auto [a, y, noise] = in_colour(images, box);
        Shape grey = a->measured;
        grey.channels = 1;
        return Measurement{std::make_shared<Averaging>(a->canvas, grey, 1),
                           Averaging(a->measured, grey, 1).apply(y), noise};
    };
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
    measure(plan, options, model, plan.images.channels, 1, pixels_outside());
    plan.noise_level = options.noise_level;
    const auto opening = [input = plan.image, stated = 2 * options.noise_level](
                             Index image, const Box& /*box*/) {
        return Plan::Opening{std::max(std::isnan(stated) ? noise_in(input.from(image)) : stated,
                                      least_denoising_sigma)};
    };
    descend(plan, options, {opening, last_inpainting_sigma, true});
}

}  // namespace adm
