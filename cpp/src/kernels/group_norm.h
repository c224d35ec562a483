// Group norm, reduced to one scale and shift for each image and channel, which a Source applies.
// Statistics are kept by channel, so those of a skip connection serve again after concatenation.
#pragma once

#include <array>

#include "kernels/stage.h"

namespace adm {

constexpr Index norm_groups = 32;

// Moments are [batch][piece of the image][mean, sum of squared deviations][channels].
Index moments_floats(const Shape& shape);
Stage plan_moments(const Shape& shape);
void run_moments(const Primitives& simd, const Shape& shape, const float* in, Index task,
                 float* moments);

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
};

// The result is [batch][scale, shift][channels].
Stage plan_norm_affine(const Shape& shape);
void run_norm_affine(const NormOperands& operands, Index task, float* affine);

}  // namespace adm
