#include "kernels/norm_gradient.h"

#include <algorithm>

namespace adm {
namespace {

constexpr Index pixels_per_run = 8;

}  // namespace

Stage NormGradient::plan_pixels() const {
    return {shape_.batch * pieces_.pieces(), pixels_per_run * shape_.channels};
}

// Calls action(where, its offset in floats, what the vector code needs) for the task's pixels.
template <typename Action>
void NormGradient::for_each_run(const Operands& operands, Index task, float* scratch,
                                Action action) const {
    const Index channels = shape_.channels;
    const Index image = task / pieces_.pieces();
    const Range pixels = pieces_[task % pieces_.pieces()];
    const float* terms = operands.terms + image * norm_term_count * channels;
    for (Index pixel = pixels.first; pixel < pixels.end();) {
        const Index x = pixel % shape_.width;
        const Index count = std::min({pixels_per_run, shape_.width - x, pixels.end() - pixel});
        const PixelRun run{image, pixel / shape_.width, x, count};
        const Index at = (image * shape_.pixels() + pixel) * channels;
        const float* g = scratch;
        if (operands.g.is_plain()) {
            g = operands.g.parts[0].data + at;
        } else {
            read_pixels(*simd_, operands.g, run, {0, channels}, {scratch, channels});
        }
        action(run, at,
               NormPixels{g,
                          operands.x + at,
                          count,
                          channels,
                          {terms, terms + channels, silu_},
                          terms + 2 * channels});
        pixel += count;
    }
}

void NormGradient::run_sums(const Operands& operands, Index task, float* scratch,
                            float* sums) const {
    float* own = sums + task * 2 * shape_.channels;
    std::fill_n(own, 2 * shape_.channels, 0.0F);
    for_each_run(operands, task, scratch,
                 [&](PixelRun /*run*/, Index /*at*/, const NormPixels& in) {
                     simd_->norm_gradient_sums(in, own);
                 });
}

void NormGradient::run_corrections(const float* terms, const float* sums, Index task,
                                   float* corrections) const {
    const Index channels = shape_.channels;
    const Index image = task / groups_;
    const Range group = norm_group(channels, groups_, task % groups_);
    const float* scale = terms + image * norm_term_count * channels;
    double plain = 0;
    double weighted = 0;
    for (Index piece = 0; piece < pieces_.pieces(); ++piece) {
        const float* own = sums + (image * pieces_.pieces() + piece) * 2 * channels;
        for (Index c = group.first; c < group.end(); ++c) {
            plain += static_cast<double>(scale[c]) * own[c];
            weighted += static_cast<double>(scale[c]) * own[channels + c];
        }
    }
    const auto count = static_cast<double>(shape_.pixels() * group.count);
    const float inverse_variance = scale[3 * channels + group.first];
    float* out = corrections + image * 2 * channels + group.first;
    std::fill_n(out, group.count, static_cast<float>(-plain / count));
    std::fill_n(out + channels, group.count,
                static_cast<float>(-weighted / count * inverse_variance));
}

void NormGradient::run(const Operands& operands, const float* corrections, const Source& addend,
                       Index task, float* scratch, float* out) const {
    const Index channels = shape_.channels;
    for_each_run(operands, task, scratch, [&](PixelRun run, Index at, const NormPixels& in) {
        if (addend.parts[0].data != nullptr) {
            read_pixels(*simd_, addend, run, {0, channels}, {out + at, channels});
        } else {
            std::fill_n(out + at, run.count * channels, 0.0F);
        }
        simd_->norm_gradient(in, corrections + run.image * 2 * channels, out + at);
    });
}

}  // namespace adm
