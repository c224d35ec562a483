#include "api/inputs.h"

#include <algorithm>
#include <cmath>

namespace adm {
namespace {

// No value of an image lies further from 0, but for the noise that the caller has declared.
constexpr double image_bound = 4;
constexpr Index max_picture_pixels = Index{1} << 26;

}  // namespace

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

void require_picture(const char* name, const Planes& image, Index channels, double noise) {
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

void take_size_of(const Planes& input, Plan& plan, const adm_sample_options& options,
                  const adm_model& model, Index factor) {
    if (options.height != 0 || options.width != 0)
        fail(Fault::argument, "the input decides the size; leave the width and height out");
    take_size(plan, model, factor * input.shape.height, factor * input.shape.width);
}

Planes mask_of(const Plan& plan, const adm_sample_options& options) {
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

}  // namespace adm
