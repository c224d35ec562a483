#include "file/config.h"

#include <algorithm>
#include <string>

namespace adm {
namespace {

constexpr Index format_version = 3;
constexpr size_t max_diffusion_steps = 100'000;
constexpr size_t max_fitted_passes = 32;
constexpr size_t max_fitted_edges = 64;

void check_version(const GgufFile& file) {
    const char* key = "general.architecture";
    const std::string architecture = file.has(key) ? file.text(key) : "unnamed";
    if (architecture != "adm") {
        fail(Fault::file, file.path(), ": this GGUF's architecture is '", architecture,
             "', not 'adm'; use a diffusion model written by `adm convert`");
    }
    const Index version = file.integer("adm.format_version", 1, UINT32_MAX);
    const std::string cause = join(file.path(), ": the file has format version ", version,
                                   ", and this build reads ", format_version);
    if (version > format_version) fail(Fault::file, cause, "; upgrade adm-gguf");
    if (version < format_version)
        fail(Fault::old_format, cause,
             "; bring it up to date with `adm convert OLD.gguf NEW.gguf`");
}

DataRange read_range(const GgufFile& file, const char* key) {
    const std::vector<double> ends = file.reals(key);
    if (ends.size() != 2 || !(ends[0] >= -1e4 && ends[0] <= ends[1] - 1e-3 && ends[1] <= 1e4))
        file.refuse("the key ", key, " holds no range");
    return {ends[0], ends[1]};
}

DiffusionConfig read_diffusion(const GgufFile& file) {
    DiffusionConfig diffusion{
        .prediction = file.text("adm.diffusion.prediction"),
        .variance = file.choice<Variance>(
            "adm.diffusion.variance", {"fixed_small", "fixed_large", "learned", "learned_range"}),
        .variance_name = file.text("adm.diffusion.variance"),
        .timestep_scale = file.real("adm.diffusion.timestep_scale", 1e-6F, 1e6F),
        .clip_denoised = file.flag("adm.diffusion.clip_denoised"),
        .sampler = file.text("adm.diffusion.sampler"),
    };
    if (file.has("adm.diffusion.steps")) {
        diffusion.steps = file.integer("adm.diffusion.steps", 1, max_diffusion_steps);
        diffusion.eta = file.real("adm.diffusion.eta", 0, 1);
    }
    if (!file.has("adm.diffusion.betas")) {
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
    if (file.has("adm.diffusion.timesteps")) {
        diffusion.timesteps = file.reals("adm.diffusion.timesteps");
        if (diffusion.timesteps.size() != betas.size() ||
            !std::ranges::all_of(diffusion.timesteps,
                                 [](double time) { return std::abs(time) <= 1e9; }))
            file.refuse("the timesteps do not fit the schedule");
    }
    const bool ends_in_noise = betas.size() > 1 && betas.back() == 1;
    const auto valid = [](double beta) { return beta > 0 && beta < 1; };
    if (!std::all_of(betas.begin(), betas.end() - (ends_in_noise ? 1 : 0), valid))
        file.refuse("a beta is not between 0 and 1");
    return diffusion;
}

FittedTable read_fitted(const GgufFile& file, size_t channels) {
    FittedTable table{file.reals("adm.fitted.sigmas"), file.reals("adm.fitted.colours"),
                      file.reals("adm.fitted.edges"), file.reals("adm.fitted.weights")};
    const auto& [sigmas, colours, edges, weights] = table;
    const auto within = [](std::span<const double> values, double least) {
        return std::ranges::all_of(values, [=](double v) { return v >= least && v <= 1e9; });
    };
    const size_t terms = (sigmas.size() + 1) * (sigmas.size() + 4) / 2;
    if (sigmas.empty() || sigmas.size() > max_fitted_passes || edges.size() > max_fitted_edges ||
        !within(sigmas, 1e-9) || !std::ranges::is_sorted(sigmas, std::greater{}) ||
        !within(edges, 0) || !std::ranges::is_sorted(edges) ||
        colours.size() != channels * channels || !within(colours, -1e9) ||
        weights.size() != terms * channels * (edges.size() + 1) || !within(weights, -1e9))
        file.refuse("the fitted sampler's table does not fit the model");
    return table;
}

bool takes_its_condition(const ModelConfig& config) {
    const Index channels = config.condition_channels();
    switch (config.kind) {
        case Kind::upsampler:
            return channels == config.picture_channels();
        case Kind::conditioned:
            return channels > 0;
        case Kind::inpainter:
            return config.decoder ? config.encoder && channels == config.image.channels + 1
                                  : channels == config.image.channels;
        default:
            return channels == 0;
    }
}

// Each maps an image to an image, and the decoder undoes what the encoder does to the size.
void read_autoencoder(const GgufFile& file, ModelConfig& config) {
    const auto read = [&](const char* name) {
        Program coder = read_program(file, name);
        if (coder.result().form != ValueType::map || coder.time_channels > 0 ||
            coder.class_count > 0 || coder.has_fixed_size)
            file.refuse("the ", name, " does not map just an image to an image");
        return coder;
    };
    const Program& decoder = config.decoder.emplace(read("decoder"));
    bool fits = decoder.in_channels == config.image.channels && decoder.halvings == 0;
    if (file.has("adm.encoder.operations")) {
        const Program& encoder = config.encoder.emplace(read("encoder"));
        fits = fits && encoder.in_channels == decoder.result().channels &&
               encoder.result().channels == decoder.in_channels &&
               encoder.result().level == -decoder.result().level &&
               encoder.halvings == encoder.result().level;
    }
    if (!fits) file.refuse("the autoencoder does not fit the denoiser");
    if (file.has("adm.inpainter.condition_scale"))
        config.condition_scale = file.real("adm.inpainter.condition_scale", 1e-6F, 1e6F);
    config.code_count = file.integer("adm.decoder.codes", 0, Index{1} << 20);
}

void check_network(const GgufFile& file, const ModelConfig& config) {
    const Program& program = config.program;
    const Index channels = config.image.channels;
    const Index outputs = config.out_channels();
    const Variance variance = config.diffusion.variance;
    const bool fixed = variance == Variance::fixed_small || variance == Variance::fixed_large;
    const bool result_fits =
        config.kind == Kind::classifier
            ? program.result().form == ValueType::vector && program.class_count == 0
            : program.result().lies_like({ValueType::map}) &&
                  (outputs == 2 * channels || (fixed && outputs == channels));
    if (!result_fits || !takes_its_condition(config))
        file.refuse("the network's channels do not fit the image and the variance type");
    const Index multiple = program.size_multiple();
    if (config.image.height % multiple != 0 || config.image.width % multiple != 0)
        file.refuse("the network's levels do not divide its image size");
}

}  // namespace

ModelConfig read_config(const GgufFile& file) {
    check_version(file);
    const auto kind = file.choice<Kind>(
        "adm.kind", {"unet", "upsampler", "classifier", "conditioned", "inpainter"});
    ModelConfig config{
        .kind = kind,
        .range = read_range(file, "adm.image.range"),
        .rounds = file.flag("adm.image.rounds"),
        .program = read_program(file, kind == Kind::classifier ? "classifier" : "denoiser")};
    const Index least_side = kind == Kind::classifier && !config.program.has_fixed_size ? 0 : 1;
    const Index most_side = config.program.largest_side();
    config.image = {.height = file.integer("adm.image.height", least_side, most_side),
                    .width = file.integer("adm.image.width", least_side, most_side),
                    .channels = file.integer("adm.image.channels", 1, max_channels)};
    if (kind != Kind::classifier) config.diffusion = read_diffusion(file);
    if (file.has("adm.fitted.sigmas"))
        config.diffusion.fitted = read_fitted(file, config.image.channels);
    if (kind == Kind::upsampler) {
        config.low_res_size = file.integer("adm.upsampler.low_res_size", 1, max_image_side);
        if (file.has("adm.upsampler.filter"))
            config.filter = file.choice<Filter>("adm.upsampler.filter", {"bilinear", "bicubic"});
    }
    if (file.has("adm.condition.range"))
        config.condition_range = read_range(file, "adm.condition.range");
    if (file.has("adm.null_class")) {
        const Index classes = config.program.class_count;
        if (classes < 2) file.refuse("the model has an empty class, but no other");
        config.null_class = file.integer("adm.null_class", 0, classes - 1);
    }
    if (kind != Kind::classifier && file.has("adm.decoder.operations"))
        read_autoencoder(file, config);
    check_network(file, config);
    return config;
}

}  // namespace adm
