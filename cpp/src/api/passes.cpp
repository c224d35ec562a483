#include "api/passes.h"

#include <algorithm>

#include "api/ends.h"
#include "api/progress.h"
#include "sampling/boxes.h"
#include "sampling/resizing.h"

namespace adm {
namespace {

void require_finite(const char* name, std::span<const float> values) {
    if (!all_finite(values))
        fail(Fault::argument, name, " holds NaN or infinity; pass finite values");
}

void require_channels(const Shape& shape, Index channels) {
    if (shape.channels == channels) return;
    fail(Fault::argument, "the images have ", shape.channels, " channels, and the model takes ",
         channels, "; pass [batch, channels, height, width]");
}

// A batch, checked, with its condition at the size of x.
class Checked {
public:
    // `times` are the batch's timesteps, or what stands for them.
    Checked(const adm_model& model, const adm_batch& batch, const void* times)
        : x(planes_of(batch.x, batch.x.count, "x")),
          condition_(planes_of(batch.condition, batch.x.count, "the condition")) {
        require_channels(x.shape, model.config.image.channels);
        model.network.check_shape(x.shape);
        if (x.data == nullptr || times == nullptr)
            fail(Fault::argument, "the batch needs both x and its timesteps or sigmas");
        const auto count = static_cast<size_t>(x.shape.batch);
        timesteps = {batch.timesteps, times == batch.timesteps ? count : 0};
        labels_ = {batch.labels, batch.labels != nullptr ? count : 0};
        const Planes low_res = planes_of(batch.low_res, x.shape.batch, "low_res");
        model.check_condition(condition_, low_res);
        require_finite("x", x.values());
        require_finite("the time", timesteps);
        const Box all = box_of(x.shape);
        if (low_res.data != nullptr) {
            enlarged_ = enlarged(low_res, x.shape.height, x.shape.width, model.config.filter);
            condition_ = {all.shape(low_res.shape.batch, low_res.shape.channels), enlarged_.data()};
        }
        if (condition_.data != nullptr &&
            condition_.shape != all.shape(condition_.shape.batch, condition_.shape.channels)) {
            fail(Fault::argument, "the condition is ", condition_.shape.width, "x",
                 condition_.shape.height, ", and x ", x.shape.width, "x", x.shape.height,
                 "; give them one size");
        }
    }

    // With other values and times. It lasts until the next call.
    Inputs inputs(const float* values, std::span<const float> times) {
        if (condition_.data == nullptr) return {{x.shape, values}, times, labels_};
        joined_ = beside({x.shape, values}, condition_);
        return {{box_of(x.shape).shape(x.shape.batch, x.shape.channels + condition_.shape.channels),
                 joined_.data()},
                times,
                labels_};
    }
    Inputs inputs() { return inputs(x.data, timesteps); }

    const Planes x;
    std::span<const float> timesteps;

private:
    std::span<const int32_t> labels_;
    Planes condition_;
    Images enlarged_;
    Images joined_;
};

Progress progress_of(const adm_batch& batch) { return {batch.progress, batch.user, batch.x.count}; }

std::vector<Level> levels_of(const adm_model& model, std::span<const double> sigmas) {
    std::vector<Level> levels;
    for (const double sigma : sigmas)
        levels.push_back({1, sigma, model.schedule.at_sigma(sigma).timestep});
    return levels;
}

// It is shaped like x, or has `channels`.
Planes cotangent_of(const adm_images& given, const Shape& x, Index channels) {
    const Shape shape{given.count, given.height, given.width, given.channels};
    if (given.data == nullptr ||
        (shape != x && shape != Shape{x.batch, x.height, x.width, channels})) {
        fail(Fault::argument, "the cotangent does not fit the result; give it the shape [", x.batch,
             ", ", channels, ", ", x.height, ", ", x.width, "]");
    }
    const Planes cotangent{shape, given.data};
    require_finite("the cotangent", cotangent.values());
    return cotangent;
}

}  // namespace

void forward(adm_model& model, const adm_batch& batch, std::span<float> out) {
    Checked given(model, batch, batch.timesteps);
    require_capacity(out, model.network.out_size(given.x.shape));
    model.forward(model.network, given.inputs(), out.data(), progress_of(batch).keep_going());
}

void gradient(adm_model& model, const adm_batch& batch, std::span<float> out) {
    if (model.config.kind != Kind::classifier)
        fail(Fault::argument, model.file.path(), ": only a classifier has a gradient; load one");
    Checked given(model, batch, batch.timesteps);
    require_capacity(out, given.x.shape.size());
    model.gradient(given.inputs(), out.data(), progress_of(batch).keep_going());
}

void denoise(adm_model& model, const adm_batch& batch, const double* sigmas, std::span<float> out) {
    model.require_diffusion();
    Checked given(model, batch, sigmas);
    require_capacity(out, given.x.shape.size());
    const std::vector<Level> levels = levels_of(model, {sigmas, sigmas + batch.x.count});
    const Images x(given.x.data, given.x.data + given.x.shape.size());
    const auto network = [&](const Images& input, std::span<const float> times) {
        Images found(model.network.out_size(given.x.shape));
        model.forward(model.network, given.inputs(input.data(), times), found.data(),
                      progress_of(batch).keep_going());
        return found;
    };
    std::ranges::copy(estimate(network, model.schedule, x, levels).x0, out.begin());
    model.require_finite(out.first(x.size()));
}

void vjp(adm_model& model, const adm_batch& batch, const adm_images& cotangent,
         std::span<float> out) {
    if (model.config.kind == Kind::classifier)
        fail(Fault::argument, model.file.path(), ": this is a classifier; use adm_gradient");
    Checked given(model, batch, batch.timesteps);
    require_capacity(out, given.x.shape.size());
    model.pull_back(given.inputs(),
                    cotangent_of(cotangent, given.x.shape, model.config.out_channels()), out.data(),
                    progress_of(batch).keep_going());
}

void denoise_vjp(adm_model& model, const adm_batch& batch, const double* sigmas,
                 const adm_images& cotangent, std::span<float> out) {
    model.require_diffusion();
    Checked given(model, batch, sigmas);
    const Shape& shape = given.x.shape;
    require_capacity(out, shape.size());
    const auto values = [&](const Planes& planes) {
        return Images(planes.data, planes.data + shape.size());
    };
    const auto network = [&](const Images& input, std::span<const float> times,
                             const Images& of_output) {
        Images found(input.size());
        model.pull_back(given.inputs(input.data(), times), {shape, of_output.data()}, found.data(),
                        progress_of(batch).keep_going());
        return found;
    };
    std::ranges::copy(pull_back_estimate(network, model.schedule, values(given.x),
                                         levels_of(model, {sigmas, sigmas + shape.batch}),
                                         values(cotangent_of(cotangent, shape, shape.channels))),
                      out.begin());
    model.require_finite(out.first(shape.size()));
}

void recode(adm_model& model, const adm_batch& batch, bool encodes, std::span<float> out) {
    const ModelConfig& config = model.config;
    if (!model.decoder)
        fail(Fault::argument, model.file.path(),
             ": this is no latent model; use its pictures as they are");
    const Planes x = planes_of(batch.x, batch.x.count, "x");
    const Index side = encodes ? config.scale() : 1;
    require_channels(x.shape, encodes ? config.picture_channels() : config.image.channels);
    const Index most = max_batch_pixels / config.scale() / config.scale() * side * side;
    if (x.data == nullptr || std::min({x.shape.batch, x.shape.height, x.shape.width}) < 1 ||
        x.shape.height % side != 0 || x.shape.width % side != 0 ||
        x.shape.pixels() > most / x.shape.batch) {
        fail(Fault::argument, "the model cannot take a size of ", x.shape.width, "x",
             x.shape.height, "; make both sides multiples of ", side, ", with up to ", most,
             " pixels in all");
    }
    require_finite("x", x.values());
    const Index pixels = x.shape.batch * x.shape.pixels();
    require_capacity(
        out, encodes ? pixels / side / side * config.image.channels
                     : pixels * config.scale() * config.scale() * config.picture_channels());
    std::ranges::copy((encodes ? state_of : pictures_of)(model, x, progress_of(batch).keep_going()),
                      out.begin());
}

}  // namespace adm
