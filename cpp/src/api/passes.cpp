#include "api/passes.h"

#include <algorithm>

#include "api/progress.h"

namespace adm {
namespace {

void require_finite(const char* name, std::span<const float> values) {
    if (!all_finite(values))
        fail(Fault::argument, name, " holds NaN or infinity; pass finite values");
}

// `times` are the batch's timesteps, or what stands for them.
Inputs inputs_of(const adm_model& model, const adm_batch& batch, const void* times) {
    const Planes x = planes_of(batch.x, batch.x.count, "x");
    model.network.check_shape(x.shape);
    if (x.data == nullptr || times == nullptr)
        fail(Fault::argument, "the batch needs both x and its timesteps or sigmas");
    const auto count = static_cast<size_t>(x.shape.batch);
    const Inputs inputs{.x = x,
                        .timesteps = {batch.timesteps, times == batch.timesteps ? count : 0},
                        .labels = {batch.labels, batch.labels != nullptr ? count : 0},
                        .low_res = planes_of(batch.low_res, x.shape.batch, "low_res")};
    model.network.check_low_res(inputs.low_res);
    require_finite("x", x.values());
    require_finite("the time", inputs.timesteps);
    require_finite("low_res", inputs.low_res.values());
    return inputs;
}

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
    const Inputs inputs = inputs_of(model, batch, batch.timesteps);
    require_capacity(out, model.out_size(inputs.x.shape));
    model.forward(inputs, out.data(), progress_of(batch).keep_going());
}

void gradient(adm_model& model, const adm_batch& batch, std::span<float> out) {
    if (model.config.kind != Kind::classifier)
        fail(Fault::argument, model.file.path(), ": only a classifier has a gradient; load one");
    const Inputs inputs = inputs_of(model, batch, batch.timesteps);
    require_capacity(out, inputs.x.shape.size());
    model.gradient(inputs, out.data(), progress_of(batch).keep_going());
}

void denoise(adm_model& model, const adm_batch& batch, const double* sigmas, std::span<float> out) {
    model.require_diffusion();
    const Inputs inputs = inputs_of(model, batch, sigmas);
    require_capacity(out, inputs.x.shape.size());
    const std::vector<Level> levels = levels_of(model, {sigmas, sigmas + batch.x.count});
    const Images x(inputs.x.data, inputs.x.data + inputs.x.shape.size());
    const auto network = [&](const Images& input, std::span<const float> times) {
        Images found(model.out_size(inputs.x.shape));
        model.forward({{inputs.x.shape, input.data()}, times, inputs.labels, inputs.low_res},
                      found.data(), progress_of(batch).keep_going());
        return found;
    };
    std::ranges::copy(estimate(network, model.schedule, x, levels).x0, out.begin());
    model.require_finite(out.first(x.size()));
}

void vjp(adm_model& model, const adm_batch& batch, const adm_images& cotangent,
         std::span<float> out) {
    if (model.config.kind == Kind::classifier)
        fail(Fault::argument, model.file.path(), ": this is a classifier; use adm_gradient");
    const Inputs inputs = inputs_of(model, batch, batch.timesteps);
    require_capacity(out, inputs.x.shape.size());
    model.pull_back(inputs, cotangent_of(cotangent, inputs.x.shape, model.config.out_channels()),
                    out.data(), progress_of(batch).keep_going());
}

void denoise_vjp(adm_model& model, const adm_batch& batch, const double* sigmas,
                 const adm_images& cotangent, std::span<float> out) {
    model.require_diffusion();
    const Inputs inputs = inputs_of(model, batch, sigmas);
    const Shape& shape = inputs.x.shape;
    require_capacity(out, shape.size());
    const auto values = [&](const Planes& planes) {
        return Images(planes.data, planes.data + shape.size());
    };
    const auto network = [&](const Images& input, std::span<const float> times,
                             const Images& of_output) {
        Images found(input.size());
        model.pull_back({{shape, input.data()}, times, inputs.labels, inputs.low_res},
                        {shape, of_output.data()}, found.data(), progress_of(batch).keep_going());
        return found;
    };
    std::ranges::copy(pull_back_estimate(network, model.schedule, values(inputs.x),
                                         levels_of(model, {sigmas, sigmas + shape.batch}),
                                         values(cotangent_of(cotangent, shape, shape.channels))),
                      out.begin());
    model.require_finite(out.first(shape.size()));
}

}  // namespace adm
