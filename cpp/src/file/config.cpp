#include "file/config.h"

#include <algorithm>
#include <string>

namespace adm {
namespace {

constexpr Index format_version = 2;
constexpr size_t max_diffusion_steps = 100'000;
constexpr Index max_classes = Index{1} << 24;

Index read_version(const GgufFile& file) {
    const char* key = "general.architecture";
    const std::string architecture = file.has(key) ? file.text(key) : "unnamed";
    if (architecture != "adm") {
        fail(Fault::file, file.path(), ": this GGUF's architecture is '", architecture,
             "', not 'adm'; use a diffusion model written by `adm convert`");
    }
    const Index version = file.integer("adm.format_version", 1, UINT32_MAX);
    if (version > format_version) {
        fail(Fault::file, file.path(), ": the file has format version ", version,
             ", and this build reads up to ", format_version, "; upgrade adm-gguf");
    }
    return version;
}

ClassifierHead read_head(const GgufFile& file, Index channels, Index groups) {
    const auto pool = file.choice<Pool>("adm.classifier.pool",
                                        {"adaptive", "attention", "spatial", "spatial_v2"});
    const bool spatial = pool == Pool::spatial || pool == Pool::spatial_v2;
    const ClassifierHead head{
        .pool = pool,
        .pool_heads = file.integer("adm.classifier.pool_heads", pool == Pool::attention ? 1 : 0,
                                   max_channels),
        .hidden_channels =
            file.integer("adm.classifier.hidden_channels", spatial ? 1 : 0, max_channels),
    };
    if (pool == Pool::attention) check_heads(file, channels, head.pool_heads);
    if (pool != Pool::spatial)
        check_groups(file, spatial ? head.hidden_channels : channels, groups);
    return head;
}

UnetConfig read_unet(const GgufFile& file, Index version, bool has_way_up) {
    UnetConfig unet{
        .in_channels = file.integer("adm.unet.in_channels", 1, max_channels),
        .out_channels = file.integer("adm.unet.out_channels", 1, max_channels),
        .class_count = file.integer("adm.unet.class_count", 0, max_classes),
        .sinusoid_channels = file.integer("adm.unet.sinusoid_channels", 4, max_channels),
        .embedding_channels = file.integer("adm.unet.embedding_channels", 1, max_channels),
        .frequency_shift = file.real("adm.unet.frequency_shift", 0, 1),
        .norm_epsilon = file.real("adm.unet.norm_epsilon", 1e-20F, 1),
        .output_groups =
            version == 1 ? Block{}.groups : file.integer("adm.unet.output_groups", 1, max_channels),
        .scale_shift = file.flag("adm.unet.scale_shift"),
        .downsample_padding = file.integer("adm.unet.downsample_padding", 0, 1),
        .blocks = version == 1 ? blocks_of_format_1(file, has_way_up) : read_blocks(file),
    };
    if (version > 1) {
        unet.skip_scale = file.real("adm.unet.skip_scale", 1e-3F, 1);
        unet.resampling =
            file.choice<Resampling>("adm.unet.resampling", {"plain", "projected", "blurred"});
        unet.label_first = file.flag("adm.unet.label_first");
    }
    if (file.has("adm.unet.frequencies")) {
        unet.frequencies = file.reals("adm.unet.frequencies");
        if (2 * std::ssize(unet.frequencies) != unet.sinusoid_channels)
            file.refuse("the frequencies do not fit the sinusoid's channels");
    }
    unet.halvings = check_blocks(file, unet.blocks, has_way_up);
    for (const Block& block : unet.blocks) {
        if (block.attends()) unet.attention_heads.push_back(static_cast<int32_t>(block.heads));
    }
    if (has_way_up) {
        check_groups(file, unet.blocks.back().channels, unet.output_groups);
        return unet;
    }
    if (unet.class_count != 0) file.refuse("the classifier takes labels, which only a UNet can");
    unet.head = read_head(file, unet.blocks.back().channels, unet.output_groups);
    if (unet.head->pool == Pool::attention)
        unet.attention_heads.push_back(static_cast<int32_t>(unet.head->pool_heads));
    return unet;
}

DiffusionConfig read_diffusion(const GgufFile& file, Index version) {
    DiffusionConfig diffusion{
        .prediction = file.text("adm.diffusion.prediction"),
        .variance = file.choice<Variance>(
            "adm.diffusion.variance", {"fixed_small", "fixed_large", "learned", "learned_range"}),
        .variance_name = file.text("adm.diffusion.variance"),
        .timestep_scale = file.real("adm.diffusion.timestep_scale", 1e-6F, 1e6F),
        .clip_denoised = file.flag("adm.diffusion.clip_denoised"),
        .sampler = version == 1 ? "" : file.text("adm.diffusion.sampler"),
    };
    if (version > 1 && !file.has("adm.diffusion.betas")) {
        const float least = file.real("adm.diffusion.sigma_min", 1e-6F, 1);
        const float most = file.real("adm.diffusion.sigma_max", 2 * least, 1e4F);
        diffusion.sigma_min = least;
        diffusion.sigma_max = most;
        diffusion.sigma_data = file.real("adm.diffusion.sigma_data", 1e-3F, 1e3F);
        diffusion.second_sigma = file.real("adm.diffusion.second_sigma", least, most);
        return diffusion;
    }
    const std::vector<double>& betas = diffusion.betas = file.reals("adm.diffusion.betas");
    if (betas.size() > max_diffusion_steps) {
        file.refuse("the schedule has over ", max_diffusion_steps, " steps");
    }
    // A last step may leave no signal, unless the image is to be found by dividing by that.
    const bool ends_in_noise =
        betas.size() > 1 && betas.back() == 1 && diffusion.prediction != "epsilon";
    const auto valid = [](double beta) { return beta > 0 && beta < 1; };
    if (!std::all_of(betas.begin(), betas.end() - (ends_in_noise ? 1 : 0), valid))
        file.refuse("a beta is not between 0 and 1");
    return diffusion;
}

void check_channels(const GgufFile& file, const ModelConfig& config) {
    const Index channels = config.image.channels;
    const Index outputs = config.unet.out_channels;
    const Variance variance = config.diffusion.variance;
    const bool fixed = variance == Variance::fixed_small || variance == Variance::fixed_large;
    const bool outputs_fit = config.kind == Kind::classifier || outputs == 2 * channels ||
                             (fixed && outputs == channels);
    if (!outputs_fit ||
        config.unet.in_channels != channels * (config.kind == Kind::upsampler ? 2 : 1)) {
        file.refuse("the network's channels do not fit the image and the variance type");
    }
}

}  // namespace

ModelConfig read_config(const GgufFile& file) {
    const Index version = read_version(file);
    const auto kind = file.choice<Kind>("adm.kind", {"unet", "upsampler", "classifier"});
    ModelConfig config{.kind = kind, .unet = read_unet(file, version, kind != Kind::classifier)};
    const Index least_side = kind == Kind::classifier && !config.has_fixed_size() ? 0 : 1;
    config.image = {.height = file.integer("adm.image.height", least_side, max_image_side),
                    .width = file.integer("adm.image.width", least_side, max_image_side),
                    .channels = file.integer("adm.image.channels", 1, max_channels)};
    if (kind != Kind::classifier) config.diffusion = read_diffusion(file, version);
    if (kind == Kind::upsampler) {
        config.low_res_size = file.integer("adm.upsampler.low_res_size", 1, max_image_side);
    }
    check_channels(file, config);
    const Index multiple = config.unet.size_multiple();
    if (config.image.height % multiple != 0 || config.image.width % multiple != 0) {
        file.refuse("the network's levels do not divide its image size");
    }
    return config;
}

}  // namespace adm
