// A model's hyperparameters, as docs/gguf-format.md defines them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "file/blocks.h"

namespace adm {

constexpr Index max_image_side = 8192;

enum class Pool : uint8_t { adaptive, attention, spatial, spatial_v2 };

struct ClassifierHead {
    Pool pool;
    Index pool_heads;       // of the attention pool
    Index hidden_channels;  // of the spatial pools
};

// Of a residual block that resizes. Unless plain, its skip always has a convolution. If blurred,
// both ways also pass through a 3x3 one at the larger size.
enum class Resampling : uint8_t { plain, projected, blurred };

struct UnetConfig {
    Index in_channels;
    Index out_channels;  // a classifier's classes
    Index class_count;   // 0: unconditional
    Index sinusoid_channels;
    Index embedding_channels;
    float frequency_shift;
    float norm_epsilon;
    Index output_groups;  // of the norm after the blocks
    bool scale_shift;
    Index downsample_padding;  // above and to the left; below and to the right it is always 1
    float skip_scale = 1;      // of a block's input, where that is added to its result as it is
    Resampling resampling = Resampling::plain;
    bool label_first =
        false;  // the label joins the embedding after its first layer, not its second
    std::vector<double> frequencies;  // of the sinusoid, where they follow no rule
    std::vector<Block> blocks;
    std::vector<int32_t> attention_heads;  // of the blocks that have them, and of the head
    Index halvings;                        // of the size, on the way down
    std::optional<ClassifierHead> head;    // a classifier has this in place of the way up

    Index size_multiple() const { return Index{1} << halvings; }
};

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

struct ModelConfig {
    Kind kind;
    Shape image;  // one image, at the size of training; 0 by 0 if a classifier does not know it
    UnetConfig unet;
    DiffusionConfig diffusion;  // empty for a classifier
    Index low_res_size;         // of an upsampler's input, in training

    // An attention pool has one embedding for each position.
    bool has_fixed_size() const { return unet.head && unet.head->pool == Pool::attention; }
};

// Reads the metadata and checks its ranges. The network checks the tensors as it asks for them.
ModelConfig read_config(const GgufFile& file);

}  // namespace adm
