#pragma once

#include "kernels/conv.h"

namespace adm {

// Any convolution, and any linear layer, as one matrix product: [pixel][tap, input] by
// [tap, input][output]. Both sides are made a cache-sized piece at a time, never whole.
class DirectConv {
public:
    DirectConv(Machine machine, const ConvGeometry& geometry);

    Stage plan() const;
    void run(const ConvOperands& operands, Index task, float* scratch) const;

private:
    void gather(const Source& source, Range pixels, Range depth, Rows out) const;

    const Primitives* simd_;
    ConvGeometry geometry_;
    Split pixels_;  // of the whole batch
    Split outputs_;
    Index sums_stride_;
};

}  // namespace adm
