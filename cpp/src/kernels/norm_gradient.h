#pragma once

#include "kernels/group_norm.h"
#include "kernels/source.h"

namespace adm {

// The gradient of a group norm's input. With u the gradient of x * scale + shift, it is
//     scale u - mean(scale u) - (x - mean) mean(scale u (x - mean)) / variance,
// the means being over each group. So: sums over pieces of the image, then two corrections for
// each group, then a pass that applies them.
class NormGradient {
public:
    struct Operands {
        Source g;
        const float* x;
        const float* terms;  // of the forward pass
    };

    NormGradient(const Primitives& simd, const Shape& shape, Index groups, bool silu)
        : simd_(&simd), shape_(shape), groups_(groups), silu_(silu), pieces_(split_image(shape)) {}

    Stage plan_pixels() const;  // for run_sums and run; run_corrections follows plan_norm_terms
    Index sums_floats() const { return moments_floats(shape_); }
    Index corrections_floats() const { return shape_.batch * 2 * shape_.channels; }

    void run_sums(const Operands& operands, Index task, float* scratch, float* sums) const;
    void run_corrections(const float* terms, const float* sums, Index task,
                         float* corrections) const;
    void run(const Operands& operands, const float* corrections, const Source& addend, Index task,
             float* scratch, float* out) const;

private:
    template <typename Action>
    void for_each_run(const Operands& operands, Index task, float* scratch, Action action) const;

    const Primitives* simd_;
    Shape shape_;
    Index groups_;
    bool silu_;
    Split pieces_;
};

}  // namespace adm
