#include "kernels/packed_weights.h"

#include <algorithm>
#include <cstring>

namespace adm {
namespace {

constexpr Index scale_bytes = 2;

Index bytes_of_run(WeightType type) {
    if (type == WeightType::q8_0) return scale_bytes + block_depth;
    return block_depth * (type == WeightType::f32 ? 4 : 2);
}

// Spreads `count` consecutive values down one column of a block.
template <Index Bytes>
void scatter(const std::byte* run, Index count, std::byte* block, Index column, Index width) {
    for (Index k = 0; k < count; ++k) {
        std::memcpy(block + (k * width + column) * Bytes, run + k * Bytes, Bytes);
    }
}

}  // namespace

PackedWeights::PackedWeights(WeightType type, Index outputs, Index taps, Index inputs,
                             Index panel_width)
    : type_(type),
      outputs_(outputs),
      depth_(taps * inputs),
      taps_(inputs % block_depth == 0 ? taps : 1),
      input_blocks_(divide_up(depth_ / taps_, block_depth)),
      panel_width_(panel_width),
      run_bytes_(bytes_of_run(type)) {}

Index PackedWeights::offset(Index panel, Index index) const {
    const Index tap = index / input_blocks_;
    const Index input_block = index % input_blocks_;
    return (panel * blocks_per_panel() + input_block * taps_ + tap) * block_bytes();
}

void PackedWeights::pack(Index panel, const std::byte* rows, Index row_bytes) {
    const Index width = panel_width_;
    const Index columns = std::min(width, outputs_ - panel * width);
    for (Index index = 0; index < blocks_per_panel(); ++index) {
        std::byte* block = data_ + offset(panel, index);
        const Index count = std::min(block_depth, depth_ - index * block_depth);
        for (Index column = 0; column < columns; ++column) {
            const std::byte* run = rows + column * row_bytes + index * run_bytes_;
            if (type_ == WeightType::f32) {
                scatter<4>(run, count, block, column, width);
            } else if (type_ == WeightType::q8_0) {
                scatter<scale_bytes>(run, 1, block, column, width);
                scatter<1>(run + scale_bytes, count, block + width * scale_bytes, column, width);
            } else {
                scatter<2>(run, count, block, column, width);
            }
        }
    }
}

}  // namespace adm
