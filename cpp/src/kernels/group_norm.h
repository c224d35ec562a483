// Group norm, reduced to one scale and shift for each image and channel, which a Source applies.
// Statistics are kept by channel, so those of a skip connection serve again after concatenation.
#pragma once

#include <array>

#include "kernels/stage.h"

namespace adm {

constexpr Index tile_pixels = winograd_tile * winograd_tile;

// The cut depends on the image alone, so that results do not depend on threads or the batch.
inline Split split_image(const Shape& shape) {
    return {shape.pixels(), tile_pixels, divide_up(shape.pixels(), 256)};
}

inline Range norm_group(Index channels, Index groups, Index group) {
    return {group * (channels / groups), channels / groups};
}

// Moments are [batch][piece of the image][mean, sum of squared deviations][channels].
Index moments_floats(const Shape& shape);
Stage plan_moments(const Shape& shape);
void run_moments(const Primitives& simd, const Shape& shape, const float* in, Index task,
                 float* moments);

// The same from the moments of whole Winograd tiles, [batch][tile][mean, spread][channels]. Only
// the totals of an image count, so a piece may stand for other pixels than above.
Stage plan_moments_of_tiles(const Shape& shape);
void run_moments_of_tiles(const Primitives& simd, const Shape& shape, const float* tiles,
                          Index task, float* scratch, float* moments);

struct NormOperands {
    struct Part {
        const float* moments = nullptr;
        Index channels = 0;
    };

    Shape shape;
    std::array<Part, 2> parts;  // concatenated along the channels
    const float* gain;          // [channels]
    const float* bias;          // [channels]
    const float* modulation;    // [batch][scale, shift][channels], or null
    float epsilon;
    Index groups;
};

// The terms are [batch][scale, shift, mean, 1 / variance][channels], the last two being those of
// each channel's group. A task is one group of one image.
constexpr Index norm_term_count = 4;
Stage plan_norm_terms(const Shape& shape, Index groups);
void run_norm_terms(const NormOperands& operands, Index task, float* terms);

// Writes one image's row of [batch][channels].
void run_channel_means(const Shape& shape, const float* moments, Index image, float* means);

}  // namespace adm
