#pragma once

#include <cstddef>
#include <vector>

#include "base/shape.h"
#include "kernels/stage.h"

namespace adm {

// A convolution's or linear layer's weights, in the file's own type, reordered so that output
// channels fill the vector lanes: [panel of outputs][block of 32 inputs][tap][32][panel width].
// A filter whose inputs are no multiple of 32 is packed as one tap of (tap, input) pairs.
class PackedWeights {
public:
    // `points` is 36 for Winograd's algorithm, and otherwise 1.
    PackedWeights(Machine machine, WeightType type, Index outputs, Index taps, Index inputs,
                  Index points);

    WeightType type() const { return type_; }
    Index outputs() const { return outputs_; }
    Index panels() const { return divide_up(outputs_, panel_width_); }
    Index block_bytes() const { return panel_width_ * run_bytes_; }
    Index bytes() const { return panels() * blocks_per_panel() * block_bytes(); }

    // The nine blocks of a 3x3 filter that share a panel and 32 inputs follow this one.
    const std::byte* first_tap(Index panel, Index input_block) const {
        return data_ + (panel * blocks_per_panel() + input_block * taps_) * block_bytes();
    }
    // The block for weights 32 * index onwards of a row in the file's order, [tap][input].
    const std::byte* block(Index panel, Index index) const { return data_ + offset(panel, index); }

    bool has_integers() const { return !scales_.empty(); }
    ColumnScales scales(Index panel) const {
        return has_integers() ? &scales_[panel * 2 * panel_width_] : nullptr;
    }

    // Takes bytes() of zeroed memory, which pads the last panel and the last block.
    void place(std::byte* memory) { data_ = memory; }
    // Packs the file's rows for one panel. Different panels can be packed at once.
    void pack(Index panel, const std::byte* rows, Index row_bytes);
    // The weights again, as floats [inputs][taps, last first][outputs]: the rows of the filter that
    // carries a gradient back.
    std::vector<std::byte> turned(Index taps) const;

private:
    Index blocks_per_panel() const { return taps_ * input_blocks_; }
    Index offset(Index panel, Index index) const;

    void measure(Index panel);

    const Primitives* simd_;
    WeightType type_;
    Index outputs_;
    Index depth_;  // weights of one output
    Index taps_;
    Index input_blocks_;
    Index panel_width_;
    Index run_bytes_;  // 32 weights of one output, with their scale
    Index points_;
    std::vector<float> scales_;
    std::byte* data_ = nullptr;
};

}  // namespace adm
