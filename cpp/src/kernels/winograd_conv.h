#pragma once

#include "kernels/conv.h"

namespace adm {

// A 3x3 convolution with stride 1, by Winograd's F(4x4, 3x3): a quarter of the multiplications.
//
// For each of 36 points it multiplies transformed inputs [tile][input] by transformed weights
// [input][output]. The first stage transforms whichever side is smaller into `shared`; the second
// transforms the other side in cache-sized pieces as it goes. So transformed weights, 8 times the
// size of f16 ones, are never kept between calls. Both ways give the same bits.
class WinogradConv {
public:
    static bool handles(const ConvGeometry& geometry);
    WinogradConv(Machine machine, const ConvGeometry& geometry);

    Index shared_floats() const;
    Stage plan_shared() const;
    void run_shared(const ConvOperands& operands, Index task, float* scratch, float* shared) const;

    Stage plan() const;
    void run(const ConvOperands& operands, const float* shared, Index task, float* scratch) const;

private:
    // Where transformed inputs go: the strides between points, tiles and blocks of 32 channels.
    struct Layout {
        Index point;
        Index tile;
        Index block;
    };
    struct Position {
        Index image;
        Index y;
        Index x;
    };

    Position locate(Index tile) const;
    Layout shared_layout() const;
    Layout private_layout() const;
    Index shared_weights_stride() const;
    Index sums_stride() const;

    void transform_inputs(const Source& source, Range tiles, Range channels, float* patch,
                          float* out, Layout layout) const;
    void transform_outputs(const ConvOperands& operands, Range tiles, Range outputs,
                           const float* sums) const;
    void run_on_shared_weights(const ConvOperands& operands, const float* shared, Range tiles,
                               float* scratch) const;
    void run_on_shared_inputs(const ConvOperands& operands, const float* shared, Range tiles,
                              Range outputs, float* scratch) const;

    const Primitives* simd_;
    Shape output_;
    Index inputs_;
    Index tiles_across_;
    Index tiles_down_;
    Index tile_count_;  // of the whole batch
    bool shares_weights_;
    Split tiles_;
    Split outputs_;
};

}  // namespace adm
