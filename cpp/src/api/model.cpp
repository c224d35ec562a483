#include "api/model.h"

#include <numeric>

#include "file/checksums.h"
#include "sampling/samplers.h"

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

NetworkTraits traits_of(const GgufFile& file, const UnetConfig& unet) {
    Index width = unet.head ? unet.head->hidden_channels : 0;
    Index largest_filter = 3;
    for (const Block& block : unet.blocks) {
        width = std::gcd(width, block.channels);
        if (block.kind == BlockKind::pyramid) largest_filter = 6;
    }
    return {coarsest_type(file) == GGML_TYPE_F32, width, largest_filter};
}

const Parameterisation* parameterisation_of(const GgufFile& file, const ModelConfig& config) {
    if (config.kind == Kind::classifier) return nullptr;
    if (const std::string& sampler = config.diffusion.sampler;
        !sampler.empty() && find_sampler(sampler) == nullptr)
        file.refuse("the key adm.diffusion.sampler has the unknown value '", sampler, "'");
    const std::string& name = config.diffusion.prediction;
    if (const Parameterisation* found = parameterisation_named(name)) {
        if ((found->time != nullptr) == config.diffusion.betas.empty()) return found;
        file.refuse("the prediction '", name, "' does not fit the schedule");
    }
    file.refuse("the key adm.diffusion.prediction has the unknown value '", name, "'");
}

}  // namespace
}  // namespace adm

adm_model::adm_model(const adm::GgufFile::Place& place, const adm::BackendChoice& choice)
    : file(place),
      config(adm::read_config(file)),
      parameterisation(adm::parameterisation_of(file, config)),
      schedule(config.diffusion, parameterisation),
      backend(choice, adm::traits_of(file, config.unet)),
      network(file, config, backend),
      checksum(adm::verify_checksums(file)),
      running(!backend.is_cpu()) {
    file.close();
}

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
            .checksum = checksum.c_str(),
            .betas = config.diffusion.betas.data(),
            .sigmas = schedule.sigmas().data(),
            .prediction = config.diffusion.prediction.c_str(),
            .variance = config.diffusion.variance_name.c_str(),
            .timestep_scale = config.diffusion.timestep_scale,
            .clip_denoised = config.diffusion.clip_denoised,
            .attention_heads = config.unet.attention_heads.data(),
            .attention_layers = static_cast<int32_t>(config.unet.attention_heads.size()),
            .precision = backend.precision(),
            .note = backend.note().c_str()};
}

double adm_model::prepare(const adm::Shape& shape, bool for_gradient) {
    const std::scoped_lock lock(running);
    return network.prepare(shape, for_gradient);
}

void adm_model::forward(const adm::Inputs& inputs, float* out, const adm::KeepGoing& keep_going) {
    const std::scoped_lock lock(running);
    network.forward(inputs, out, keep_going);
    require_finite({out, static_cast<size_t>(out_size(inputs.x.shape))});
}

void adm_model::gradient(const adm::Inputs& inputs, float* out, const adm::KeepGoing& keep_going) {
    const std::scoped_lock lock(running);
    network.gradient(inputs, out, keep_going);
    require_finite({out, inputs.x.values().size()});
}

void adm_model::pull_back(const adm::Inputs& inputs, const adm::Planes& cotangent, float* out,
                          const adm::KeepGoing& keep_going) {
    const std::scoped_lock lock(running);
    network.pull_back(inputs, cotangent, out, keep_going);
    require_finite({out, inputs.x.values().size()});
}

adm::Index adm_model::out_size(const adm::Shape& x) const {
    return x.batch * (config.kind == adm::Kind::classifier ? 1 : x.pixels()) *
           config.unet.out_channels;
}

void adm_model::require_finite(std::span<const float> result) const {
    if (adm::all_finite(result)) return;
    fail(adm::Fault::compute, file.path(), ": the network gave NaN or infinity; ",
         network.cause_of_nan());
}

void adm_model::require_diffusion() const {
    if (parameterisation != nullptr) return;
    fail(adm::Fault::argument, file.path(), ": a classifier cannot sample; give it as the ",
         "classifier of a diffusion model");
}
