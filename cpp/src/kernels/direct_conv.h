#pragma once

#include "kernels/conv.h"

namespace adm {

// Any convolution, and any linear layer, as one matrix product: [pixel][tap, input] by
// [tap, input][output]. A task makes the rows of its pixels, and the weights a piece at a time.
class DirectConv {
public:
    DirectConv(Machine machine, const ConvGeometry& geometry);

    Stage plan() const;
    void run(const ConvOperands& operands, Index task, float* scratch) const;

private:
    Index depth() const { return geometry_.size * geometry_.size * geometry_.input.channels; }
    Index words() const { return words_of(depth(), geometry_.integers); }
    void gather(const Source& source, Range pixels, Rows out) const;
    void make_rows(const Source& source, Range pixels, float* floats, const LeftSide& out) const;
    Stretch next_inputs(const Source& source, Index task, Index part) const;
    void emit(const ConvOperands& operands, Range pixels, Range outputs, ConstRows sums) const;

    const Primitives* simd_;
    ConvGeometry geometry_;
    Tasks tasks_;  // of the whole batch's pixels, and the outputs
};

}  // namespace adm
