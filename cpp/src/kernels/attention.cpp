#include "kernels/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace adm {
namespace {

constexpr Index queries_per_task = 48;
constexpr Index keys_per_piece = 256;
constexpr Index score_stride = spread_stride(keys_per_piece);

}  // namespace

Attention::Attention(const Primitives& simd, const Shape& output, Index heads)
    : simd_(&simd),
      shape_(output),
      heads_(heads),
      head_width_(output.channels / heads),
      padded_head_width_(round_up(head_width_, simd.panel_width)),
      queries_(output.pixels(), tile_rows, divide_up(output.pixels(), queries_per_task)),
      keys_(output.pixels(), simd.panel_width, divide_up(output.pixels(), keys_per_piece)),
      padded_keys_(round_up(keys_.longest(), simd.panel_width)) {}

const float* Attention::first_query(const float* qkv, Index slice) const {
    return qkv + slice / heads_ * shape_.pixels() * 3 * shape_.channels + slice % heads_ * head_width_;
}

// A piece is keys [panel of keys][channel][panel width], then values
// [panel of channels][key][panel width].
Index Attention::piece_floats() const { return padded_keys_ * (head_width_ + padded_head_width_); }

Index Attention::packed_floats() const { return plan_packing().tasks * piece_floats(); }

Stage Attention::plan_packing() const { return {shape_.batch * heads_ * keys_.pieces(), 0}; }

void Attention::run_packing(const float* qkv, Index task, float* packed) const {
    const Index width = simd_->panel_width;
    const Range keys = keys_[task % keys_.pieces()];
    const float* slice = first_query(qkv, task / keys_.pieces());
    float* packed_keys = packed + task * piece_floats();
    float* packed_values = packed_keys + padded_keys_ * head_width_;
    std::fill_n(packed_keys, piece_floats(), 0.0F);
    for (Index i = 0; i < keys.count; ++i) {
        const float* key = slice + ((keys.first + i) * 3 + 1) * shape_.channels;
        const float* value = key + shape_.channels;
        float* column = packed_keys + i / width * width * head_width_ + i % width;
        for (Index c = 0; c < head_width_; ++c) column[c * width] = key[c];
        for (Index c = 0; c < head_width_; c += width) {
            std::copy_n(value + c, std::min(width, head_width_ - c),
                        packed_values + c * padded_keys_ + i * width);
        }
    }
}

Stage Attention::plan() const {
    return {shape_.batch * heads_ * queries_.pieces(),
            queries_per_task * (score_stride + 2 * padded_head_width_)};
}

void Attention::run(const float* qkv, const float* packed, Index task, float* scratch,
                    float* out) const {
    const Index width = simd_->panel_width;
    const Index slice = task / queries_.pieces();
    const Range rows = queries_[task % queries_.pieces()];
    const Index stride = padded_head_width_;
    float* scores = scratch;
    float* queries = scores + queries_per_task * score_stride;
    float* sums = queries + queries_per_task * stride;

    for (Index i = 0; i < rows.count; ++i) {
        std::copy_n(first_query(qkv, slice) + (rows.first + i) * 3 * shape_.channels, head_width_,
                    queries + i * stride);
    }
    std::fill_n(sums, rows.count * stride, 0.0F);
    std::array<RunningSoftmax, queries_per_task> states{};
    states.fill({.peak = std::numeric_limits<float>::lowest(), .total = 0});
    const float scale = 1 / std::sqrt(static_cast<float>(head_width_));

    for (Index piece = 0; piece < keys_.pieces(); ++piece) {
        const Index count = keys_[piece].count;
        const float* keys = packed + (slice * keys_.pieces() + piece) * piece_floats();
        const float* values = keys + padded_keys_ * head_width_;
        for (Index key = 0; key < count; key += width) {
            simd_->multiply({.a = {queries, stride},
                             .b = keys + key * head_width_,
                             .c = {scores + key, score_stride},
                             .rows = rows.count,
                             .depth = head_width_,
                             .columns = std::min(width, count - key)});
        }
        for (Index i = 0; i < rows.count; ++i) {
            const float shrink = simd_->softmax(scores + i * score_stride, count, scale, states[i]);
            for (Index c = 0; c < head_width_; ++c) sums[i * stride + c] *= shrink;
        }
        for (Index c = 0; c < head_width_; c += width) {
            simd_->multiply({.a = {scores, score_stride},
                             .b = values + c * padded_keys_,
                             .c = {sums + c, stride},
                             .rows = rows.count,
                             .depth = count,
                             .columns = std::min(width, head_width_ - c),
                             .accumulate = true});
        }
    }

    const Index first_pixel = slice / heads_ * shape_.pixels() + rows.first;
    for (Index i = 0; i < rows.count; ++i) {
        float* to = out + (first_pixel + i) * shape_.channels + slice % heads_ * head_width_;
        const float normaliser = 1 / states[i].total;
        for (Index c = 0; c < head_width_; ++c) to[c] = sums[i * stride + c] * normaliser;
    }
}

}  // namespace adm
