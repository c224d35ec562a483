#include "api/model.h"

#include "api/progress.h"
#include "file/checksums.h"

namespace adm {

Planes planes_of(const adm_images& images, Index count, const char* name) {
    if (images.data != nullptr && images.count != 1 && images.count != count) {
        fail(Fault::argument, name, " holds ", images.count, " images for ", count,
             " samples; give one for each, or one for all");
    }
    return {{images.count, images.height, images.width, images.channels}, images.data};
}

void require_capacity(std::span<float> out, Index floats) {
    if (out.data() != nullptr && out.size() >= static_cast<size_t>(floats)) return;
    fail(Fault::argument, "the output needs room for ", floats, " floats");
}

namespace {

ggml_type coarsest_type(const GgufFile& file) {
    const auto precision = [](ggml_type type) {
        return ggml_row_size(type, 32) - (type == GGML_TYPE_BF16 ? 1 : 0);
    };
    ggml_type coarsest = GGML_TYPE_F32;
    for (const auto& [name, tensor] : file.tensors()) {
        if (precision(tensor.type) < precision(coarsest)) coarsest = tensor.type;
    }
    return coarsest;
}

Inputs inputs_of(const Network& network, const adm_batch& batch) {
    const Planes x = planes_of(batch.x, batch.x.count, "x");
    network.check_shape(x.shape);
    if (x.data == nullptr || batch.timesteps == nullptr) {
        fail(Fault::argument, "the batch needs both x and timesteps");
    }
    const auto count = static_cast<size_t>(x.shape.batch);
    return {.x = x,
            .timesteps = {batch.timesteps, count},
            .labels = {batch.labels, batch.labels != nullptr ? count : 0},
            .low_res = planes_of(batch.low_res, x.shape.batch, "low_res")};
}

}  // namespace
}  // namespace adm

adm_model::adm_model(const std::string& path, const adm::BackendChoice& choice)
    : file(path),
      config(adm::read_config(file)),
      backend(choice),
      network(file, config, backend),
      checksum(adm::verify_checksums(file)),
      running(!backend.is_cpu()) {}

adm_model_info adm_model::describe() const {
    return {.kind = static_cast<int32_t>(config.kind),
            .channels = static_cast<int32_t>(config.image.channels),
            .height = static_cast<int32_t>(config.image.height),
            .width = static_cast<int32_t>(config.image.width),
            .size_multiple = static_cast<int32_t>(config.unet.size_multiple()),
            .out_channels = static_cast<int32_t>(config.unet.out_channels),
            .class_count = static_cast<int32_t>(config.unet.class_count),
            .low_res_size = static_cast<int32_t>(config.low_res_size),
            .diffusion_steps = static_cast<int32_t>(config.diffusion.betas.size()),
            .threads = backend.threads(),
            .device = backend.device().name.c_str(),
            .kernels = backend.kernels(),
            .weight_type = ggml_type_name(adm::coarsest_type(file)),
            .checksum = checksum.c_str()};
}

void adm_model::forward(const adm_batch& batch, std::span<float> out) {
    const adm::Inputs inputs = adm::inputs_of(network, batch);
    const adm::Shape& shape = inputs.x.shape;
    const adm::Index pixels = config.kind == adm::Kind::classifier ? 1 : shape.pixels();
    adm::require_capacity(out, shape.batch * pixels * config.unet.out_channels);
    const std::scoped_lock lock(running);
    adm::Progress progress(batch.progress, batch.user, shape.batch);
    network.forward(inputs, out.data(), progress.keep_going());
}

void adm_model::gradient(const adm_batch& batch, std::span<float> out) {
    if (config.kind != adm::Kind::classifier) {
        fail(adm::Fault::argument, file.path(), ": only a classifier has a gradient; load one");
    }
    const adm::Inputs inputs = adm::inputs_of(network, batch);
    adm::require_capacity(out, inputs.x.shape.size());
    const std::scoped_lock lock(running);
    adm::Progress progress(batch.progress, batch.user, inputs.x.shape.batch);
    network.gradient(inputs, out.data(), progress.keep_going());
}
