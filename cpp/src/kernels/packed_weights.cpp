#include "kernels/packed_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/column_scales.h"

namespace adm {
namespace {

constexpr Index least_integer_outputs = 64;

// ggml stores 32 weights as an f16 scale, a word of fifth bits and the values, or a part of those.
struct RunLayout {
    Index scale_bytes;
    Index high_bit_bytes;
    Index values;  // a byte of 4-bit ones holds two
    Index value_bytes;

    Index bytes() const { return scale_bytes + high_bit_bytes + values * value_bytes; }
};

RunLayout layout_of(WeightType type) {
    switch (type) {
        case WeightType::f32:
            return {0, 0, block_depth, 4};
        case WeightType::q8_0:
            return {2, 0, block_depth, 1};
        case WeightType::q5_0:
            return {2, 4, block_depth / 2, 1};
        case WeightType::q4_0:
            return {2, 0, block_depth / 2, 1};
        default:
            return {0, 0, block_depth, 2};
    }
}

// From [columns][count] values, in rows of the file, to [count][width].
template <Index Size>
void transpose(const std::byte* runs, Index row_bytes, Index columns, Index count, std::byte* block,
               Index width) {
    for (Index column = 0; column < columns; ++column) {
        for (Index k = 0; k < count; ++k) {
            std::memcpy(block + (k * width + column) * Size, runs + column * row_bytes + k * Size,
                        Size);
        }
    }
}

}  // namespace

PackedWeights::PackedWeights(Machine machine, WeightType type, Index outputs, Index taps,
                             Index inputs, Index points)
    : simd_(machine.simd),
      type_(type),
      outputs_(outputs),
      depth_(taps * inputs),
      taps_(inputs % block_depth == 0 ? taps : 1),
      input_blocks_(divide_up(depth_ / taps_, block_depth)),
      panel_width_(simd_->panel_width),
      run_bytes_(layout_of(type).bytes()),
      points_(points) {
    // With few outputs, narrowing the inputs would cost more than the product saves.
    if (machine.integers && inputs % block_depth == 0 && outputs >= least_integer_outputs &&
        depth_ <= greatest_integer_depth)
        scales_.resize(panels() * 2 * panel_width_);
}

Index PackedWeights::offset(Index panel, Index index) const {
    const Index tap = index / input_blocks_;
    const Index input_block = index % input_blocks_;
    return (panel * blocks_per_panel() + input_block * taps_ + tap) * block_bytes();
}

void PackedWeights::pack(Index panel, const std::byte* rows, Index row_bytes) {
    const Index width = panel_width_;
    const Index columns = std::min(width, outputs_ - panel * width);
    const RunLayout layout = layout_of(type_);
    const Index header = layout.scale_bytes + layout.high_bit_bytes;
    const auto values = layout.value_bytes == 4
                            ? transpose<4>
                            : (layout.value_bytes == 2 ? transpose<2> : transpose<1>);
    for (Index index = 0; index < blocks_per_panel(); ++index) {
        std::byte* block = data_ + offset(panel, index);
        const std::byte* runs = rows + index * run_bytes_;
        if (layout.scale_bytes > 0) transpose<2>(runs, row_bytes, columns, 1, block, width);
        if (layout.high_bit_bytes > 0)
            transpose<4>(runs + 2, row_bytes, columns, 1, block + 2 * width, width);
        values(runs + header, row_bytes, columns,
               std::min(layout.values, depth_ - index * block_depth), block + header * width,
               width);
    }
    if (has_integers()) measure(panel);
}

std::vector<std::byte> PackedWeights::turned(Index taps) const {
    const Index inputs = depth_ / taps;
    std::vector<std::byte> rows(depth_ * outputs_ * sizeof(float));
    std::vector<float> floats(block_depth * panel_width_);
    for (Index index = 0; index < blocks_per_panel(); ++index) {
        const Index first = index * block_depth;
        for (Index panel = 0; panel < panels(); ++panel) {
            simd_->decode(type_, block(panel, index), nullptr, floats.data());
            const Index column = panel * panel_width_;
            for (Index k = first; k < std::min(first + block_depth, depth_); ++k) {
                const Index row = k % inputs * taps + taps - 1 - k / inputs;
                std::memcpy(&rows[(row * outputs_ + column) * sizeof(float)],
                            &floats[(k - first) * panel_width_],
                            std::min(panel_width_, outputs_ - column) * sizeof(float));
            }
        }
    }
    return rows;
}

void PackedWeights::measure(Index panel) {
    const Index stride = spread_stride(block_depth * panel_width_);
    std::vector<float> room(points_ * stride + cache_line);
    float* floats =
        room.data() + -reinterpret_cast<uintptr_t>(room.data()) / sizeof(float) % cache_line;
    const Index count = 2 * panel_width_;
    std::vector<float> sizes(points_ * count);
    const Index blocks = points_ == 1 ? blocks_per_panel() : input_blocks_;
    for (Index index = 0; index < blocks; ++index) {
        if (points_ == 1) {
            simd_->decode(type_, block(panel, index), nullptr, floats);
        } else {
            simd_->winograd_weights(type_, first_tap(panel, index), block_bytes(), 0, panel_width_,
                                    nullptr, {floats, stride});
        }
        for (Index point = 0; point < points_; ++point)
            simd_->measure(floats + point * stride, &sizes[point * count]);
    }
    // The points share their scales. NaN stays.
    float* scales = &scales_[panel * count];
    for (Index i = 0; i < points_ * count; ++i) {
        float& most = scales[i % count];
        if (sizes[i] > most || std::isnan(sizes[i])) most = sizes[i];
    }
    settle_scales(panel_width_, blocks * block_depth, scales);
}

}  // namespace adm
