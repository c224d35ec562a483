// A model's hyperparameters, as docs/gguf-format.md defines them.
#pragma once

#include <cstdint>
#include <vector>

#include "file/program.h"

namespace adm {

enum class Variance : uint8_t { fixed_small, fixed_large, learned, learned_range };

struct DiffusionConfig {
    std::vector<double> betas;  // empty for a model that was trained on any noise level
    std::string prediction;     // the name of a parameterisation
    Variance variance;
    std::string variance_name;
    float timestep_scale;  // the network sees the step's index times this
    bool clip_denoised;
    std::string sampler;  // the default for this model, or empty
    // These four are for a model without betas.
    double sigma_min;
    double sigma_max;
    double sigma_data;
    double second_sigma;  // of a consistency model's two passes
};

enum class Kind : uint8_t { unet, upsampler, classifier };

// Black and white, as the network has them. Pictures run from -1 to 1.
struct DataRange {
    double black = -1;
    double white = 1;

    double middle() const { return (black + white) / 2; }
    double radius() const { return (white - black) / 2; }
};

struct ModelConfig {
    Kind kind;
    Shape image;  // one image, at the size of training; 0 by 0 if a classifier does not know it
    DataRange range;
    bool rounds;                // its family's code rounds floats to bytes, and does not truncate
    Program program;            // of the denoiser or the classifier
    DiffusionConfig diffusion;  // empty for a classifier
    Index low_res_size;         // of an upsampler's input, in training

    Index out_channels() const { return program.result().channels; }
};

// Reads the metadata and checks its ranges. The network checks the tensors as it asks for them.
ModelConfig read_config(const GgufFile& file);

}  // namespace adm
