#include "file/config.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

namespace adm {
namespace {

constexpr Index format_version = 2;
constexpr Index max_channels = 65536;
constexpr Index max_levels = 12;
constexpr Index max_blocks = 32;
constexpr size_t max_diffusion_steps = 100'000;
constexpr Index max_classes = Index{1} << 24;

// `names` lists the enumerators in their order.
template <typename Enum>
Enum choose(const GgufFile& file, const char* key, const std::string& value,
            std::initializer_list<std::string_view> names) {
    const auto* found = std::find(names.begin(), names.end(), value);
    if (found == names.end()) file.refuse("the key ", key, " has the unknown value '", value, "'");
    return static_cast<Enum>(found - names.begin());
}

template <typename Enum>
Enum choose(const GgufFile& file, const char* key, std::initializer_list<std::string_view> names) {
    return choose<Enum>(file, key, file.text(key), names);
}

void check_identity(const GgufFile& file) {
    const char* key = "general.architecture";
    const std::string architecture = file.has(key) ? file.text(key) : "unnamed";
    if (architecture != "adm") {
        fail(Fault::file, file.path(), ": this GGUF's architecture is '", architecture,
             "', not 'adm'; use a diffusion model written by `python -m convert`");
    }
    const Index version = file.integer("adm.format_version", 1, UINT32_MAX);
    if (version > format_version) {
        fail(Fault::file, file.path(), ": the file has format version ", version,
             ", and this build reads up to ", format_version, "; upgrade adm-gguf");
    }
}

void check_heads(const GgufFile& file, Index channels, Index heads) {
    if (heads != 0 && channels % heads != 0) {
        file.refuse(heads, " attention heads do not divide ", channels, " channels");
    }
}

void check_groups(const GgufFile& file, Index channels) {
    if (channels % 32 != 0) file.refuse("32 groups do not divide ", channels, " channels");
}

std::vector<Level> read_levels(const GgufFile& file, Kind kind) {
    const auto channels = file.integers("adm.unet.channels", 32, max_channels);
    const auto blocks = file.integers("adm.unet.blocks", 1, max_blocks);
    const auto down_heads = file.integers("adm.unet.down_heads", 0, max_channels);
    const auto up_heads = file.integers("adm.unet.up_heads", 0, max_channels);
    const auto down = file.texts("adm.unet.downsample");
    const auto up = file.texts("adm.unet.upsample");
    const size_t count = channels.size();
    if (count > max_levels) file.refuse("the network has over ", max_levels, " levels");
    for (size_t size :
         {blocks.size(), down_heads.size(), up_heads.size(), down.size(), up.size()}) {
        if (size != count) file.refuse("the adm.unet arrays differ in length");
    }

    const auto resampling = [&](const char* key, const std::string& value, bool at_end) {
        const auto way = choose<Resampling>(file, key, value, {"none", "conv", "block"});
        if ((way == Resampling::none) != at_end) file.refuse(key, " has a misplaced '", value, "'");
        return way;
    };
    std::vector<Level> levels;
    for (size_t i = 0; i < count; ++i) {
        check_groups(file, channels[i]);
        check_heads(file, channels[i], down_heads[i]);
        check_heads(file, channels[i], up_heads[i]);
        levels.push_back(
            {channels[i], blocks[i], down_heads[i], up_heads[i],
             resampling("adm.unet.downsample", down[i], i + 1 == count),
             resampling("adm.unet.upsample", up[i], i == 0 || kind == Kind::classifier)});
    }
    return levels;
}

ClassifierHead read_head(const GgufFile& file, Index channels) {
    const auto pool = choose<Pool>(file, "adm.classifier.pool",
                                   {"adaptive", "attention", "spatial", "spatial_v2"});
    const bool spatial = pool == Pool::spatial || pool == Pool::spatial_v2;
    const ClassifierHead head{
        .pool = pool,
        .pool_heads = file.integer("adm.classifier.pool_heads", pool == Pool::attention ? 1 : 0,
                                   max_channels),
        .hidden_channels =
            file.integer("adm.classifier.hidden_channels", spatial ? 1 : 0, max_channels),
    };
    check_heads(file, channels, head.pool_heads);
    if (pool == Pool::spatial_v2) check_groups(file, head.hidden_channels);
    return head;
}

UnetConfig read_unet(const GgufFile& file, Kind kind) {
    UnetConfig unet{
        .in_channels = file.integer("adm.unet.in_channels", 1, max_channels),
        .out_channels = file.integer("adm.unet.out_channels", 1, max_channels),
        .class_count = file.integer("adm.unet.class_count", 0, max_classes),
        .sinusoid_channels = file.integer("adm.unet.sinusoid_channels", 4, max_channels),
        .embedding_channels = file.integer("adm.unet.embedding_channels", 1, max_channels),
        .frequency_shift = file.real("adm.unet.frequency_shift", 0, 1),
        .norm_epsilon = file.real("adm.unet.norm_epsilon", 1e-20F, 1),
        .scale_shift = file.flag("adm.unet.scale_shift"),
        .downsample_padding = file.integer("adm.unet.downsample_padding", 0, 1),
        .middle_heads = file.integer("adm.unet.middle_heads", 0, max_channels),
        .middle_attention_norm = file.flag("adm.unet.middle_attention_norm"),
        .levels = read_levels(file, kind),
    };
    check_heads(file, unet.levels.back().channels, unet.middle_heads);
    if (kind != Kind::classifier) return unet;
    if (unet.class_count != 0 || unet.downsample_padding != 1 || !unet.middle_attention_norm) {
        file.refuse("the classifier has options that only a UNet can have");
    }
    unet.head = read_head(file, unet.levels.back().channels);
    return unet;
}

DiffusionConfig read_diffusion(const GgufFile& file) {
    DiffusionConfig diffusion{
        .betas = file.reals("adm.diffusion.betas"),
        .prediction = choose<Prediction>(file, "adm.diffusion.prediction", {"epsilon", "xstart"}),
        .variance = choose<Variance>(file, "adm.diffusion.variance",
                                     {"fixed_small", "fixed_large", "learned", "learned_range"}),
        .timestep_scale = file.real("adm.diffusion.timestep_scale", 1e-6F, 1e6F),
        .clip_denoised = file.flag("adm.diffusion.clip_denoised"),
    };
    if (diffusion.betas.size() > max_diffusion_steps) {
        file.refuse("the schedule has over ", max_diffusion_steps, " steps");
    }
    const auto valid = [](double beta) { return beta > 0 && beta < 1; };
    if (!std::ranges::all_of(diffusion.betas, valid)) file.refuse("a beta is not between 0 and 1");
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
    check_identity(file);
    const auto kind = choose<Kind>(file, "adm.kind", {"unet", "upsampler", "classifier"});
    ModelConfig config{.kind = kind, .unet = read_unet(file, kind)};
    const Index least_side = kind == Kind::classifier && !config.has_fixed_size() ? 0 : 1;
    config.image = {.height = file.integer("adm.image.height", least_side, max_image_side),
                    .width = file.integer("adm.image.width", least_side, max_image_side),
                    .channels = file.integer("adm.image.channels", 1, max_channels)};
    if (kind != Kind::classifier) config.diffusion = read_diffusion(file);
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
