// What the two convolution kernels have in common.
#pragma once

#include "kernels/packed_weights.h"
#include "kernels/source.h"

namespace adm {

// An output of so many floats will have left the caches before it is read.
constexpr Index least_streamed = Index{2} << 20;

struct ConvGeometry {
    Shape input;
    Shape output;
    Index size;
    Index stride;
    Index padding;  // above and to the left
    bool integers = false;
};

struct ConvOperands {
    Source source;
    const PackedWeights* weights;
    const float* bias;        // [outputs], or null
    const float* image_bias;  // [batch][outputs], or null
    const float* residual;    // like output, or null
    float residual_scale;
    float* output;        // [batch][height][width][outputs]
    float* tile_moments;  // for run_moments_of_tiles, or null

    ConvOperands into(float* out, float* moments = nullptr) const {
        return {source, weights, bias, image_bias, residual, residual_scale, out, moments};
    }

    // The sink for some channels, from a pixel of one image on.
    Sink sink(const Shape& shape, Index image, Index pixel, Range channels) const {
        const Index at = (image * shape.pixels() + pixel) * shape.channels + channels.first;
        const Index image_at = image * shape.channels + channels.first;
        return {.data = output + at,
                .residual = residual != nullptr ? residual + at : nullptr,
                .bias = bias != nullptr ? bias + channels.first : nullptr,
                .image_bias = image_bias != nullptr ? image_bias + image_at : nullptr,
                .channels = channels.count,
                .pixel_stride = shape.channels,
                .row_stride = shape.width * shape.channels,
                .residual_scale = residual_scale,
                .streams = shape.size() >= least_streamed && shape.channels % cache_line == 0 &&
                           reinterpret_cast<uintptr_t>(output) % (cache_line * sizeof(float)) == 0};
    }
};

}  // namespace adm
