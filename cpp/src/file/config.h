// A model's hyperparameters, as docs/gguf-format.md defines them.
#pragma once

#include <cstdint>
#include <vector>

#include "base/shape.h"
#include "file/gguf_file.h"

namespace adm {

constexpr Index max_image_side = 8192;

enum class Resampling : uint8_t { none, conv, block };

struct Level {
    Index channels;
    Index blocks;           // on the way down; the way up has one more
    Index down_heads;       // 0: no attention
    Index up_heads;         // 0: no attention
    Resampling downsample;  // from this level to the next coarser one
    Resampling upsample;    // from this level to the next finer one
};

struct UnetConfig {
    Index in_channels;
    Index out_channels;
    Index class_count;  // 0: unconditional
    Index sinusoid_channels;
    Index embedding_channels;
    float frequency_shift;
    float norm_epsilon;
    bool scale_shift;
    Index downsample_padding;  // above and to the left; below and to the right it is always 1
    Index middle_heads;        // 0: no attention
    bool middle_attention_norm;
    std::vector<Level> levels;  // the finest first

    Index size_multiple() const { return Index{1} << (levels.size() - 1); }
};

enum class Prediction : uint8_t { epsilon, xstart };
enum class Variance : uint8_t { fixed_small, fixed_large, learned, learned_range };

struct DiffusionConfig {
    std::vector<double> betas;
    Prediction prediction;
    Variance variance;
    float timestep_scale;  // the network sees the step's index times this
    bool clip_denoised;

    bool learns_variance() const {
        return variance == Variance::learned || variance == Variance::learned_range;
    }
};

struct ModelConfig {
    Shape image;  // one image, at the size of training
    UnetConfig unet;
    DiffusionConfig diffusion;
};

// Reads the metadata and checks its ranges. The network checks the tensors as it asks for them.
ModelConfig read_config(const GgufFile& file);

}  // namespace adm
