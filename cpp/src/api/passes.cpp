#include "api/passes.h"

#include <algorithm>

#include "api/progress.h"

namespace adm {
namespace {

// `times` are the batch's timesteps, or what stands for them.
Inputs inputs_of(const adm_model& model, const adm_batch& batch, const void* times) {
    const Planes x = planes_of(batch.x, batch.x.count, "x");
    model.network.check_shape(x.shape);
    if (x.data == nullptr || times == nullptr)
        fail(Fault::argument, "the batch needs both x and its timesteps or sigmas");
    const auto count = static_cast<size_t>(x.shape.batch);
    return {.x = x,
            .timesteps = {batch.timesteps, batch.timesteps != nullptr ? count : 0},
            .labels = {batch.labels, batch.labels != nullptr ? count : 0},
            .low_res = planes_of(batch.low_res, x.shape.batch, "low_res")};
}

Progress progress_of(const adm_batch& batch) { return {batch.progress, batch.user, batch.x.count}; }

}  // namespace

void forward(adm_model& model, const adm_batch& batch, std::span<float> out) {
    const Inputs inputs = inputs_of(model, batch, batch.timesteps);
    const Index pixels = model.config.kind == Kind::classifier ? 1 : inputs.x.shape.pixels();
    require_capacity(out, batch.x.count * pixels * model.config.unet.out_channels);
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
    std::vector<Level> levels;
    for (const double sigma : std::span(sigmas, batch.x.count))
        levels.push_back({1, sigma, model.schedule.at_sigma(sigma).timestep});
    const Images x(inputs.x.data, inputs.x.data + inputs.x.shape.size());
    std::ranges::copy(model.denoise(inputs, x, levels, progress_of(batch).keep_going()).x0,
                      out.begin());
}

}  // namespace adm
