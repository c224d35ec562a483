#include "kernels/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/vectorised.h"

namespace adm {
namespace {

constexpr Index queries_per_task = 96;
constexpr Index keys_per_piece = 256;
constexpr Index score_stride = spread_stride(keys_per_piece);

void shrink_and_add(float* sums, float shrink, const float* more, Index count) {
    vectorised([=] {
        for (Index i = 0; i < count; ++i) sums[i] = sums[i] * shrink + more[i];
    });
}

}  // namespace

Attention::Attention(Machine machine, const Shape& output, Index heads)
    : simd_(machine.simd),
      shape_(output),
      heads_(heads),
      head_width_(output.channels / heads),
      head_stride_(spread_stride(round_up(head_width_, simd_->panel_width))),
      integers_(machine.integers && head_width_ % block_depth == 0 &&
                output.pixels() % block_depth == 0),
      queries_(output.pixels(), simd_->tile_rows,
               std::max(divide_up(output.pixels(), queries_per_task),
                        divide_up(machine.ample_tasks(), output.batch * heads))),
      keys_(output.pixels(), std::max(simd_->panel_width, block_depth),
            divide_up(output.pixels(), keys_per_piece)) {}

const float* Attention::first_query(const float* qkv, Index slice) const {
    return qkv + slice / heads_ * shape_.pixels() * 3 * shape_.channels +
           slice % heads_ * head_width_;
}

Index Attention::packed_floats() const { return plan_packing().tasks * piece_floats(); }

Stage Attention::plan_packing() const { return {shape_.batch * heads_ * keys_.pieces(), 0}; }

void Attention::run_packing(const float* qkv, Index task, float* packed) const {
    const Range keys = keys_[task % keys_.pieces()];
    const Index stride = 3 * shape_.channels;
    const float* first_key =
        first_query(qkv, task / keys_.pieces()) + keys.first * stride + shape_.channels;
    float* piece = packed + task * piece_floats();
    panels(keys.count).pack_for_scores({first_key, stride}, piece);
    panels(keys.count)
        .pack_for_mixing({first_key + shape_.channels, stride}, piece + piece_floats() / 2);
}

Stage Attention::plan() const {
    return {shape_.batch * heads_ * queries_.pieces(),
            queries_per_task * (score_stride + 3 * head_stride_)};
}

void Attention::run(const float* qkv, const float* packed, Index task, float* scratch,
                    float* out) const {
    const Index slice = task / queries_.pieces();
    const Range rows = queries_[task % queries_.pieces()];
    const Index stride = head_stride_;
    float* scores = scratch;
    float* queries = scores + queries_per_task * score_stride;
    float* mixed = queries + queries_per_task * stride;
    float* sums = mixed + queries_per_task * stride;

    std::array<RowScale, queries_per_task> query_scales{};
    std::array<RowScale, queries_per_task> weight_scales{};
    const ConstRows given{first_query(qkv, slice) + rows.first * 3 * shape_.channels,
                          3 * shape_.channels};
    if (integers_) {
        simd_->narrow(given, rows.count, head_width_, {queries, stride, query_scales.data()});
    } else {
        for (Index i = 0; i < rows.count; ++i)
            std::copy_n(given.data + i * given.stride, head_width_, queries + i * stride);
    }
    std::array<float, queries_per_task> shrinks{};
    std::array<RunningSoftmax, queries_per_task> states{};
    states.fill({.peak = std::numeric_limits<float>::lowest(), .total = 0});
    const float scale = 1 / std::sqrt(static_cast<float>(head_width_));

    for (Index piece = 0; piece < keys_.pieces(); ++piece) {
        const Index count = keys_[piece].count;
        const float* keys = packed + (slice * keys_.pieces() + piece) * piece_floats();
        const float* values = keys + piece_floats() / 2;
        panels(count).scores({queries, stride}, rows.count, keys, {scores, score_stride},
                             query_scales.data());
        for (Index i = 0; i < rows.count; ++i)
            shrinks[i] =
                simd_->softmax(scores + i * score_stride, count, scale, integers_, states[i]);
        if (integers_)
            simd_->narrow({scores, score_stride}, rows.count, count,
                          {scores, score_stride, weight_scales.data()});
        panels(count).mix({scores, score_stride}, rows.count, values,
                          {piece == 0 ? sums : mixed, stride}, weight_scales.data());
        for (Index i = 0; piece > 0 && i < rows.count; ++i)
            shrink_and_add(sums + i * stride, shrinks[i], mixed + i * stride, head_width_);
    }

    const Index first_pixel = slice / heads_ * shape_.pixels() + rows.first;
    for (Index i = 0; i < rows.count; ++i) {
        float* to = out + (first_pixel + i) * shape_.channels + slice % heads_ * head_width_;
        const float normaliser = 1 / states[i].total;
        for (Index c = 0; c < head_width_; ++c) to[c] = sums[i * stride + c] * normaliser;
    }
}

}  // namespace adm
