#include "kernels/group_norm.h"

#include <cmath>

namespace adm {
namespace {

struct Statistics {
    double mean;
    double variance;
};

Statistics combine_moments(const NormOperands& operands, Index image, Range group) {
    const Split pieces = split_image(operands.shape);
    double sum = 0;
    double squares = 0;
    for (Index piece = 0; piece < pieces.pieces(); ++piece) {
        const auto pixels = static_cast<double>(pieces[piece].count);
        for (Index c = group.first; c < group.end(); ++c) {
            const bool second = c >= operands.parts[0].channels;
            const NormOperands::Part& part = operands.parts[second ? 1 : 0];
            const float* mean = part.moments +
                                (image * pieces.pieces() + piece) * 2 * part.channels +
                                (second ? c - operands.parts[0].channels : c);
            sum += pixels * *mean;
            squares += pixels * *mean * *mean + mean[part.channels];
        }
    }
    const auto count = static_cast<double>(operands.shape.pixels() * group.count);
    const double mean = sum / count;
    return {mean, std::max(squares / count - mean * mean, 0.0)};
}

}  // namespace

Index moments_floats(const Shape& shape) { return plan_moments(shape).tasks * 2 * shape.channels; }

Stage plan_moments(const Shape& shape) { return {shape.batch * split_image(shape).pieces(), 0}; }

void run_moments(const Primitives& simd, const Shape& shape, const float* in, Index task,
                 float* moments) {
    const Split pieces = split_image(shape);
    const Range pixels = pieces[task % pieces.pieces()];
    const Index first = task / pieces.pieces() * shape.pixels() + pixels.first;
    float* mean = moments + task * 2 * shape.channels;
    simd.moments(in + first * shape.channels, pixels.count, shape.channels, mean,
                 mean + shape.channels);
}

Stage plan_moments_of_tiles(const Shape& shape) {
    return {plan_moments(shape).tasks, 4 * shape.channels};
}

void run_moments_of_tiles(const Primitives& simd, const Shape& shape, const float* tiles,
                          Index task, float* scratch, float* moments) {
    const Split pieces = split_image(shape);
    const Range pixels = pieces[task % pieces.pieces()];
    const Index channels = shape.channels;
    const Index first = (task / pieces.pieces() * shape.pixels() + pixels.first) / tile_pixels;
    const Index count = pixels.count / tile_pixels;
    float* means = scratch;  // of the tiles' means, and of their spreads
    float* spreads = scratch + 2 * channels;
    simd.moments(tiles + first * 2 * channels, count, 2 * channels, means, spreads);
    float* out = moments + task * 2 * channels;
    for (Index c = 0; c < channels; ++c) {
        out[c] = means[c];
        out[channels + c] =
            tile_pixels * spreads[c] + static_cast<float>(count) * means[channels + c];
    }
}

Stage plan_norm_terms(const Shape& shape, Index groups) {
    return {shape.batch * groups, 0, std::max<Index>(1, 32 / split_image(shape).pieces())};
}

void run_norm_terms(const NormOperands& operands, Index task, float* terms) {
    const Index channels = operands.shape.channels;
    const Index image = task / operands.groups;
    const Range group = norm_group(channels, operands.groups, task % operands.groups);
    const auto [mean, variance] = combine_moments(operands, image, group);
    const double inverse_deviation = 1 / std::sqrt(variance + operands.epsilon);
    for (Index c = group.first; c < group.end(); ++c) {
        double scale = operands.gain[c] * inverse_deviation;
        double shift = operands.bias[c] - mean * scale;
        if (operands.modulation != nullptr) {
            const float* modulation = operands.modulation + image * 2 * channels + c;
            const double factor = 1.0 + modulation[0];
            scale *= factor;
            shift = shift * factor + modulation[channels];
        }
        float* term = terms + image * norm_term_count * channels + c;
        for (const double value : {scale, shift, mean, inverse_deviation * inverse_deviation}) {
            *term = static_cast<float>(value);
            term += channels;
        }
    }
}

void run_channel_means(const Shape& shape, const float* moments, Index image, float* means) {
    const NormOperands operands{.shape = shape, .parts = {{{moments, shape.channels}}}};
    for (Index c = 0; c < shape.channels; ++c) {
        means[image * shape.channels + c] =
            static_cast<float>(combine_moments(operands, image, {c, 1}).mean);
    }
}

}  // namespace adm
