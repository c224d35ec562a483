#include "api/model.h"

#include <numeric>
#include <utility>

#include "file/checksums.h"
#include "networks/self_check.h"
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
    if (out.data() != nullptr && std::cmp_greater_equal(out.size(), floats)) return;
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

NetworkTraits traits_of(const GgufFile& file, const ModelConfig& config) {
    NetworkTraits traits{coarsest_type(file) == GGML_TYPE_F32, 0, 0, check_against_cpu};
    const auto add = [&](const Program& program) {
        traits.common_width = std::gcd(traits.common_width, program.common_width);
        traits.largest_filter = std::max(traits.largest_filter, program.largest_filter);
        // A rounding that takes a ReLU's input across zero changes the gradient by percents.
        if (std::ranges::count(program.calls, Operation::relu, &Call::operation) > 0)
            traits.wants_floats = true;
    };
    add(config.program);
    if (config.encoder) add(*config.encoder);
    if (config.decoder) add(*config.decoder);
    return traits;
}

const Parameterisation* parameterisation_of(const GgufFile& file, const ModelConfig& config) {
    if (config.kind == Kind::classifier) return nullptr;
    if (const std::string& sampler = config.diffusion.sampler;
        !sampler.empty() && find_sampler(sampler) == nullptr)
        file.refuse("the key adm.diffusion.sampler has the unknown value '", sampler, "'");
    const std::string& name = config.diffusion.prediction;
    if (const Parameterisation* found = parameterisation_named(name)) {
        const std::vector<double>& betas = config.diffusion.betas;
        const bool takes_pure_noise = std::isfinite(found->at({0, 1}, config.diffusion).skip);
        if (found->time != nullptr ? betas.empty()
                                   : !betas.empty() && (betas.back() < 1 || takes_pure_noise))
            return found;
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
      backend(choice, adm::traits_of(file, config)),
      weights(file, backend),
      network(config.program, config.image, weights, backend),
      running(!backend.is_cpu()) {
    const adm::Shape& latent = config.image;
    const adm::Index scale = config.scale();
    if (config.encoder)
        encoder.emplace(*config.encoder, adm::Shape{1, latent.height * scale, latent.width * scale},
                        weights, backend);
    if (config.decoder) decoder.emplace(*config.decoder, latent, weights, backend);
    if (config.code_count > 0)
        codes = weights.host_vector("decoder.codes", config.code_count * latent.channels);
    weights.load();
    checksum = adm::verify_checksums(file);
    file.close();
    network.measure_room();
}

adm_model_info adm_model::describe() const {
    return {.kind = static_cast<int32_t>(config.kind),
            .channels = static_cast<int32_t>(config.image.channels),
            .height = static_cast<int32_t>(config.image.height),
            .width = static_cast<int32_t>(config.image.width),
            .size_multiple = static_cast<int32_t>(config.program.size_multiple()),
            .out_channels = static_cast<int32_t>(config.out_channels()),
            .class_count = static_cast<int32_t>(config.program.class_count),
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
            .attention_heads = config.program.attention_heads.data(),
            .attention_layers = static_cast<int32_t>(config.program.attention_heads.size()),
            .precision = backend.precision(),
            .note = backend.note().c_str(),
            .black = config.range.black,
            .white = config.range.white,
            .rounds = config.rounds,
            .condition_channels = static_cast<int32_t>(config.condition_channels()),
            .null_class = static_cast<int32_t>(config.null_class),
            .picture_channels = static_cast<int32_t>(config.picture_channels()),
            .picture_scale = static_cast<int32_t>(config.scale()),
            .is_latent = decoder.has_value(),
            .condition_black = config.condition_range.black,
            .condition_white = config.condition_range.white,
            .fitted_passes = static_cast<int32_t>(config.diffusion.fitted.sigmas.size())};
}

double adm_model::prepare(const adm::Shape& shape, bool for_gradient) {
    const std::scoped_lock lock(running);
    return network.prepare(shape, for_gradient);
}

void adm_model::forward(adm::Network& which, const adm::Inputs& inputs, float* out,
                        const adm::KeepGoing& keep_going) {
    const std::scoped_lock lock(running);
    if (&which != &network) network.release();
    for (auto* coder : {&encoder, &decoder}) {
        if (*coder && &**coder != &which) (*coder)->release();
    }
    latest = &which;
    which.forward(inputs, out, keep_going);
    require_finite({out, static_cast<size_t>(which.out_size(inputs.x.shape))});
}

void adm_model::gradient(const adm::Inputs& inputs, float* out, const adm::KeepGoing& keep_going) {
    const std::scoped_lock lock(running);
    latest = &network;
    network.gradient(inputs, out, keep_going);
    require_finite({out, inputs.x.values().size()});
}

void adm_model::pull_back(const adm::Inputs& inputs, const adm::Planes& cotangent, float* out,
                          const adm::KeepGoing& keep_going) {
    const std::scoped_lock lock(running);
    const adm::Shape& shape = inputs.x.shape;
    latest = &network;
    network.pull_back(inputs, cotangent, config.image.channels, out, keep_going);
    require_finite(
        {out, static_cast<size_t>(shape.batch * config.image.channels * shape.pixels())});
}

const char* adm_model::fitting_use() const {
    constexpr std::array uses{// by the kind
                              "it takes no condition, so use `adm sample`",
                              "it is an upsampler, so give it low-resolution images, with `adm "
                              "upscale` or `adm sample --low-res`",
                              "it is a classifier, which takes no condition",
                              "it is conditioned on a picture, so use `adm sample --condition`",
                              "it was trained to fill holes, so use `adm inpaint`"};
    return uses.at(static_cast<size_t>(config.kind));
}

void adm_model::check_condition(const adm::Planes& condition, const adm::Planes& low_res) const {
    using adm::fail, adm::Fault;
    const adm::Index channels = config.condition_channels();
    if (low_res.data != nullptr && config.kind != adm::Kind::upsampler)
        fail(Fault::argument,
             "the model is no upsampler; leave the low-resolution images out: ", fitting_use());
    if (low_res.data != nullptr && condition.data != nullptr)
        fail(Fault::argument, "low-resolution images make the condition; give only one of the two");
    const adm::Planes& given = low_res.data != nullptr ? low_res : condition;
    if ((given.data != nullptr) != (channels > 0))
        fail(Fault::argument, file.path(), ": the model ", channels > 0 ? "needs a" : "has no",
             " condition; ", fitting_use());
    const adm::Shape& shape = given.shape;
    if (given.data == nullptr) return;
    if (shape.channels != channels || std::min(shape.height, shape.width) < 1 ||
        shape.pixels() > adm::max_batch_pixels) {
        fail(Fault::argument,
             low_res.data != nullptr ? "the low-resolution images are " : "the condition is ",
             shape.width, "x", shape.height, " with ", shape.channels, " channels; use ", channels,
             " channels, and 1 to ", adm::max_batch_pixels, " pixels");
    }
    if (!adm::all_finite(given.values()))
        fail(Fault::argument, low_res.data != nullptr ? "low_res" : "the condition",
             " holds NaN or infinity; pass finite values");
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
