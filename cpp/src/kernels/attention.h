#pragma once

#include "kernels/panels.h"

namespace adm {

// Self-attention over all pixels of an image. The input is [batch][pixel][q, k, v][head][channel].
// The first stage packs keys and values as panels. The second takes a few queries through the keys
// a piece at a time, under a running softmax, so no score matrix is ever held.
class Attention {
public:
    Attention(Machine machine, const Shape& output, Index heads);

    Index packed_floats() const;
    Stage plan_packing() const;
    void run_packing(const float* qkv, Index task, float* packed) const;

    Stage plan() const;
    void run(const float* qkv, const float* packed, Index task, float* scratch, float* out) const;

private:
    // A "slice" is one head of one image.
    const float* first_query(const float* qkv, Index slice) const;
    TokenPanels panels(Index keys) const { return {simd_, keys, head_width_, integers_}; }
    Index piece_floats() const {
        return 2 * panels(keys_.longest()).floats();
    }  // keys, then values

    const Primitives* simd_;
    Shape shape_;
    Index heads_;
    Index head_width_;
    Index head_stride_;
    bool integers_;
    Split queries_;
    Split keys_;
};

}  // namespace adm
