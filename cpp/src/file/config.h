// A model's hyperparameters, as docs/gguf-format.md defines them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "file/program.h"

namespace adm {

enum class Variance : uint8_t { fixed_small, fixed_large, learned, learned_range };

// A sampler that `adm tune` fitted to the model. docs/gguf-format.md defines it.
struct FittedTable {
    std::vector<double> sigmas;   // falling; empty if there is none
    std::vector<double> colours;  // [colour][channel]
    std::vector<double> edges;    // between the bands, as squared frequencies
    std::vector<double> weights;  // [state][term][colour][band], where state i has i + 2 terms
};

struct DiffusionConfig {
    std::vector<double> betas;      // empty for a model that was trained on any noise level
    std::vector<double> timesteps;  // what the network is told at each step, if not its index
    std::string prediction;         // the name of a parameterisation
    Variance variance;
    std::string variance_name;
    float timestep_scale;  // the network sees the step's index times this
    bool clip_denoised;
    std::string sampler;  // the default for this model, or empty
    Index steps = 0;      // with that sampler; 0 leaves them to it
    double eta = 0;
    FittedTable fitted;
    // These four are for a model without betas.
    double sigma_min;
    double sigma_max;
    double sigma_data;
    double second_sigma;  // of a consistency model's two passes
};

// In the order of adm_kind. The last two and an upsampler take a condition after the noisy
// channels: any picture; a picture with holes, and for a latent model the holes; a small picture.
enum class Kind : uint8_t { unet, upsampler, classifier, conditioned, inpainter };
enum class Filter : uint8_t { bilinear, bicubic };

// Black and white, as the network has them. Pictures run from -1 to 1.
struct DataRange {
    double black = -1;
    double white = 1;

    double middle() const { return (black + white) / 2; }
    double radius() const { return (white - black) / 2; }
};

struct ModelConfig {
    Kind kind;
    Shape image;  // one image or latent, at the size of training; 0 by 0 if a classifier does not
                  // know it
    DataRange range;
    DataRange condition_range;
    bool rounds;                // its family's code rounds floats to bytes, and does not truncate
    Program program;            // of the denoiser or the classifier
    DiffusionConfig diffusion;  // empty for a classifier
    Index low_res_size;         // of an upsampler's input, in training
    Filter filter;              // that enlarges it
    float condition_scale = 1;  // of the latent that an inpainter is shown
    Index null_class = -1;      // which stands for no class, in classifier-free guidance
    std::optional<Program> encoder;
    std::optional<Program> decoder;  // of a latent model
    Index code_count = 0;            // to which latents are quantised before it

    Index out_channels() const { return program.result().channels; }
    Index condition_channels() const { return program.in_channels - image.channels; }
    Index picture_channels() const { return decoder ? decoder->result().channels : image.channels; }
    Index scale() const { return decoder ? Index{1} << -decoder->result().level : 1; }  // of a side
    // The most that a network sees at once of a large picture. The latent models' authors go by
    // twice the size of training.
    Shape window() const {
        return {1, image.height * (decoder ? 2 : 1), image.width * (decoder ? 2 : 1),
                image.channels};
    }
};

// Reads the metadata and checks its ranges. The network checks the tensors as it asks for them.
ModelConfig read_config(const GgufFile& file);

}  // namespace adm
