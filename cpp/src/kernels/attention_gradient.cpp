#include "kernels/attention_gradient.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace adm {
namespace {

constexpr Index rows_per_task = 24;

}  // namespace

AttentionGradient::AttentionGradient(const Primitives& simd, const Shape& output, Index heads)
    : shape_(output),
      heads_(heads),
      panels_{&simd, output.pixels(), output.channels / heads},
      rows_(output.pixels(), simd.tile_rows, divide_up(output.pixels(), rows_per_task)),
      score_stride_(spread_stride(output.pixels())),
      head_stride_(round_up(panels_.channels, cache_line)),
      scale_(1 / std::sqrt(static_cast<float>(panels_.channels))) {}

ConstRows AttentionGradient::tokens(const Operands& operands, Index slice, Index role,
                                    Index first) const {
    const Index stride = (role == gradient ? 1 : 3) * shape_.channels;
    const float* start = role == gradient ? operands.g : operands.qkv + role * shape_.channels;
    return {start + (slice / heads_ * shape_.pixels() + first) * stride +
                slice % heads_ * panels_.channels,
            stride};
}

const float* AttentionGradient::for_scores(const Operands& operands, Index slice, Role role) const {
    return operands.packed + (slice * role_count + role) * 2 * panels_.floats();
}

const float* AttentionGradient::for_mixing(const Operands& operands, Index slice, Role role) const {
    return for_scores(operands, slice, role) + panels_.floats();
}

// For each query: the log of its softmax's denominator, then its sum of P dP, then its dQ.
Index AttentionGradient::slice_floats() const {
    return 2 * score_stride_ + shape_.pixels() * head_stride_;
}

Stage AttentionGradient::plan_packing() const { return {shape_.batch * heads_ * role_count, 0}; }

void AttentionGradient::run_packing(const Operands& operands, Index task, float* packed) const {
    const ConstRows in = tokens(operands, task / role_count, task % role_count);
    panels_.pack_for_scores(in, packed + 2 * task * panels_.floats());
    panels_.pack_for_mixing(in, packed + (2 * task + 1) * panels_.floats());
}

Stage AttentionGradient::plan() const {
    return {shape_.batch * heads_ * rows_.pieces(),
            rows_per_task * (2 * score_stride_ + head_stride_)};
}

void AttentionGradient::run_queries(const Operands& operands, Index task, float* scratch,
                                    float* by_query) const {
    const Index slice = task / rows_.pieces();
    const Range rows = rows_[task % rows_.pieces()];
    const Index count = shape_.pixels();
    float* weights = scratch;
    float* slopes = scratch + rows_per_task * score_stride_;
    float* log_totals = by_query + slice * slice_floats();
    float* centres = log_totals + score_stride_;
    panels_.scores(tokens(operands, slice, query, rows.first), rows.count,
                   for_scores(operands, slice, key), {weights, score_stride_});
    panels_.scores(tokens(operands, slice, gradient, rows.first), rows.count,
                   for_scores(operands, slice, value), {slopes, score_stride_});
    for (Index i = 0; i < rows.count; ++i) {
        float* p = weights + i * score_stride_;
        float* dp = slopes + i * score_stride_;
        RunningSoftmax state{.peak = std::numeric_limits<float>::lowest(), .total = 0};
        panels_.simd->softmax(p, count, scale_, false, state);
        const float centre = std::transform_reduce(p, p + count, dp, 0.0F) / state.total;
        const float factor = scale_ / state.total;
        for (Index j = 0; j < count; ++j) dp[j] = factor * p[j] * (dp[j] - centre);
        log_totals[rows.first + i] = scale_ * state.peak + std::log(state.total);
        centres[rows.first + i] = centre;
    }
    float* dq = centres + score_stride_ + rows.first * head_stride_;
    panels_.mix({slopes, score_stride_}, rows.count, for_mixing(operands, slice, key),
                {dq, head_stride_});
}

void AttentionGradient::run_keys(const Operands& operands, const float* by_query, Index task,
                                 float* scratch, float* out) const {
    const Index slice = task / rows_.pieces();
    const Range rows = rows_[task % rows_.pieces()];
    const Index count = shape_.pixels();
    float* weights = scratch;
    float* slopes = weights + rows_per_task * score_stride_;
    float* mixed = slopes + rows_per_task * score_stride_;
    const float* log_totals = by_query + slice * slice_floats();
    const float* centres = log_totals + score_stride_;
    panels_.scores(tokens(operands, slice, key, rows.first), rows.count,
                   for_scores(operands, slice, query), {weights, score_stride_});
    panels_.scores(tokens(operands, slice, value, rows.first), rows.count,
                   for_scores(operands, slice, gradient), {slopes, score_stride_});
    const float scale = scale_;
    for (Index i = 0; i < rows.count; ++i) {
        float* p = weights + i * score_stride_;
        float* dp = slopes + i * score_stride_;
        panels_.simd->exponentiate(p, log_totals, count, scale);
        for (Index j = 0; j < count; ++j) dp[j] = scale * p[j] * (dp[j] - centres[j]);
    }

    const auto emit = [&](Role role, const float* from) {
        const ConstRows place = tokens(operands, slice, role, rows.first);
        for (Index i = 0; i < rows.count; ++i) {
            std::copy_n(from + i * head_stride_, panels_.channels,
                        out + (place.data - operands.qkv) + i * place.stride);
        }
    };
    emit(query, centres + score_stride_ + rows.first * head_stride_);
    panels_.mix({slopes, score_stride_}, rows.count, for_mixing(operands, slice, query),
                {mixed, head_stride_});
    emit(key, mixed);
    panels_.mix({weights, score_stride_}, rows.count, for_mixing(operands, slice, gradient),
                {mixed, head_stride_});
    emit(value, mixed);
}

}  // namespace adm
