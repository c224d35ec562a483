#pragma once

#include "kernels/panels.h"

namespace adm {

// The gradient of attention's input. With P = softmax(scale Q K') and G the result's gradient:
//     dV = P' G,  dP = G V',  dS = scale P (dP - sum over keys of P dP),  dQ = dS K,  dK = dS' Q.
// One stage goes through the queries for dQ, and one through the keys for dK and dV. Each computes
// its own rows of P, so no score matrix is held and no two tasks add to one sum.
class AttentionGradient {
public:
    struct Operands {
        const float* qkv;
        const float* g;
        const float* packed = nullptr;
    };

    AttentionGradient(const Primitives& simd, const Shape& output, Index heads);

    Stage plan_packing() const;
    Index packed_floats() const { return plan_packing().tasks * 2 * panels_.floats(); }
    void run_packing(const Operands& operands, Index task, float* packed) const;

    Stage plan() const;  // of both the stages below
    Index by_query_floats() const { return shape_.batch * heads_ * slice_floats(); }
    void run_queries(const Operands& operands, Index task, float* scratch, float* by_query) const;
    void run_keys(const Operands& operands, const float* by_query, Index task, float* scratch,
                  float* out) const;

private:
    enum Role : uint8_t { query, key, value, gradient, role_count };

    // A "slice" is one head of one image.
    ConstRows tokens(const Operands& operands, Index slice, Index role, Index first = 0) const;
    const float* for_scores(const Operands& operands, Index slice, Role role) const;
    const float* for_mixing(const Operands& operands, Index slice, Role role) const;
    Index slice_floats() const;

    Shape shape_;
    Index heads_;
    TokenPanels panels_;
    Split rows_;
    Index score_stride_;
    Index head_stride_;
    float scale_;
};

}  // namespace adm
