#include "operations/folded_norm.h"

#include <algorithm>

#include "operations/implementation.h"

namespace adm {
namespace {

// Vulkan and Metal mix exactly this many streams at a time.
constexpr Index shader_streams = 4;
// Vulkan promises so many work groups on an axis. Each takes 256 pixels of four channels.
constexpr Index most_work_groups = 65535;

}  // namespace

bool FoldedNorm::suits(const Shape& shape) const {
    const Index pixels = shape.pixels();
    const bool fits =
        shape.channels % shader_streams == 0 &&
        std::max(pixels / 256, shape.batch * shape.channels / shader_streams) < most_work_groups;
    // CUDA would round rows of an odd length to TF32 as it sums their squares.
    return pixels * shape.channels >= backend_->short_cuts().least_folded && pixels % 2 == 0 &&
           fits;
}

// A group's variance is the mean of its channels' own, plus that of their means.
ggml_tensor* FoldedNorm::apply(ggml_tensor* planes, ggml_tensor* offset, const Norm& options,
                               ChannelTerms terms) {
    ggml_context* c = context_;
    const auto [mean, variance] = moments(planes);
    const auto grouped = [&](ggml_tensor* t) {
        return ggml_reshape_3d(c, t, t->ne[2] / options.groups, options.groups, t->ne[3]);
    };
    ggml_tensor* level = grouped(offset != nullptr ? ggml_add(c, mean, offset) : mean);
    ggml_tensor* apart = ggml_sub(c, level, ggml_mean(c, level));
    ggml_tensor* spread = ggml_mean(c, ggml_add(c, ggml_sqr(c, apart), grouped(variance)));
    ggml_tensor* deviation = ggml_sqrt(c, ggml_scale_bias(c, spread, 1, options.epsilon));
    ggml_tensor* factor = ggml_div(c, ggml_repeat(c, grouped(terms.factor), level), deviation);
    ggml_tensor* shift =
        ggml_add(c, ggml_mul(c, ggml_sub(c, apart, grouped(mean)), factor), grouped(terms.shift));
    return multiply_add(planes, {factor, shift});
}

// The mean square less the squared mean loses digits as the mean grows beside the deviation. The
// convolution that made these planes has lost more by then, since a GPU's multiplies in f16.
FoldedNorm::Moments FoldedNorm::moments(ggml_tensor* planes) {
    if (const auto found = moments_.find(planes); found != moments_.end()) return found->second;
    ggml_context* c = context_;
    if (planes->op == GGML_OP_CONCAT && planes->src[0]->ne[2] < planes->ne[2]) {
        const Moments first = moments(planes->src[0]);
        const Moments second = moments(planes->src[1]);
        return {ggml_concat(c, first.mean, second.mean, 2),
                ggml_concat(c, first.variance, second.variance, 2)};
    }
    const Index pixels = planes->ne[0] * planes->ne[1];
    ggml_tensor* rows = ggml_reshape_4d(c, planes, pixels, 1, planes->ne[2], planes->ne[3]);
    ggml_tensor* mean = ggml_mean(c, rows);
    ggml_tensor* squares = product(c, rows, rows);
    ggml_tensor* variance =
        ggml_sub(c, ggml_scale(c, squares, 1 / static_cast<float>(pixels)), ggml_sqr(c, mean));
    return moments_[planes] = {mean, ggml_relu(c, variance)};
}

// Only CUDA fuses a MUL and an ADD that broadcast. But every back end has an operation that mixes
// streams by a matrix and adds a multiple of one more. Here the streams are channels, the matrix
// is diagonal, and the one more is all ones.
ggml_tensor* FoldedNorm::multiply_add(ggml_tensor* planes, ChannelTerms terms) {
    ggml_context* c = context_;
#ifndef ADM_GGML_MIXES_STREAMS
    const auto of_channels = [&](ggml_tensor* t) {
        return ggml_reshape_4d(c, t, 1, 1, planes->ne[2], planes->ne[3]);
    };
    return ggml_add(c, ggml_mul(c, planes, of_channels(terms.factor)), of_channels(terms.shift));
#else
    const Index pixels = planes->ne[0] * planes->ne[1];
    const auto mixed = [&](Index streams) {
        const Index sets = planes->ne[2] * planes->ne[3] / streams;
        ggml_tensor* row = ggml_fill(c, ggml_view_1d(c, planes, pixels, 0), 1);
        ggml_tensor* ones = ggml_view_2d(c, row, pixels, 1, 0, 0);
        ones->ne[1] = sets;  // ggml_view_2d would refuse rows that overlap
        return ggml_dsv4_hc_post(c, ones, ggml_reshape_3d(c, planes, pixels, streams, sets),
                                 ggml_reshape_2d(c, terms.shift, streams, sets),
                                 ggml_diag(c, ggml_reshape_3d(c, terms.factor, streams, 1, sets)));
    };
    ggml_tensor* singly = mixed(1);  // CUDA would read each of four streams four times
    return ggml_reshape(c, backend_->supports(singly) ? singly : mixed(shader_streams), planes);
#endif
}

}  // namespace adm
