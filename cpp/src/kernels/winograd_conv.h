#pragma once

#include "kernels/conv.h"

namespace adm {

// A 3x3 convolution with stride 1, by Winograd's F(4x4, 3x3): a quarter of the multiplications.
//
// For each of 36 points it multiplies transformed inputs [tile][input] by transformed weights
// [input][output]. The first stage transforms one side, usually the smaller, into `shared`; the
// second transforms the other side in cache-sized pieces as it goes. So transformed weights, 4 or 8
// times the size of f16 ones, are never kept between calls. Both ways give the same bits.
class WinogradConv {
public:
    static bool handles(const ConvGeometry& geometry);
    // Otherwise the source must be written out first.
    static bool reads(Index channels_of_a_part) { return channels_of_a_part % cache_line == 0; }
    WinogradConv(Machine machine, const ConvGeometry& geometry);

    Index moments_floats() const;  // of the tiles; 0 if it cannot give them
    Index shared_floats() const;
    Stage plan_shared() const;
    void run_shared(const ConvOperands& operands, Index task, float* scratch, float* shared) const;

    Stage plan() const;
    void run(const ConvOperands& operands, const float* shared, Index task, float* scratch) const;

private:
    // Where transformed inputs go: the strides between points, tiles and passes.
    // The steps of integer ones are [point][tile], and follow them.
    struct Layout {
        Index point;
        Index tile;
        Index pass;
        Index floats;  // before the steps
        Index tiles;
    };
    struct Position {
        Index image;
        Index y;
        Index x;
    };

    struct Plan {
        bool shares_weights;
        Tasks tasks;  // of tiles and outputs
    };

    static Plan soonest_plan(Machine machine, Index tiles, Index channels);
    Position locate(Index tile) const;
    Layout shared_layout() const;
    Layout private_layout() const;
    Index shared_weights_stride() const;
    Index sums_stride() const;

    Index patch_floats() const;

    void transform_column(const Source& source, Position at, Rows out) const;
    void transform_inputs(const Source& source, Range tiles, float* patch, float* out,
                          Index first_row, Layout layout) const;
    void transform_outputs(const ConvOperands& operands, Range tiles, Range outputs,
                           const float* sums) const;
    void run_on_shared_weights(const ConvOperands& operands, const float* shared, Range tiles,
                               float* scratch) const;
    // Either leaves the sums at the start of the scratch memory.
    void multiply_shared_inputs(const PackedWeights& weights, const float* shared, Range tiles,
                                Range outputs, float* scratch) const;
    void multiply_few_tiles(const PackedWeights& weights, const float* shared, Range tiles,
                            Range outputs, float* sums) const;

    const Primitives* simd_;
    Shape output_;
    Index inputs_;
    bool integers_;
    Index words_;  // of the inputs
    Index tiles_across_;
    Index tiles_down_;
    Index tile_count_;  // of the whole batch
    Plan plan_;
    Split outputs_at_once_;  // on shared weights
    Split shared_tiles_;     // for the first stage
};

}  // namespace adm
