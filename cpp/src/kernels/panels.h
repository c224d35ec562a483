// Activations as the right-hand side of a product, which is how attention uses its tokens.
#pragma once

#include "kernels/stage.h"

namespace adm {

// `tokens` rows of `channels` values, in the two packings that attention's products need.
struct TokenPanels {
    const Primitives* simd;
    Index tokens;
    Index channels;
    // Then both are multiples of 32, and `row_scales` go with the integers of each product's left
    // side.
    bool integers = false;

    // Room for either packing.
    Index floats() const {
        return round_up(tokens, simd->panel_width) * round_up(channels, simd->panel_width);
    }

    // out[row][token] = the dot product of a[row] with that token.
    void pack_for_scores(ConstRows in, float* packed) const;
    void scores(ConstRows a, Index rows, const float* packed, Rows out,
                const RowScale* row_scales = nullptr) const;

    // out[row] = the tokens, weighted by a[row][token].
    void pack_for_mixing(ConstRows in, float* packed) const;
    void mix(ConstRows a, Index rows, const float* packed, Rows out,
             const RowScale* row_scales = nullptr) const;
};

}  // namespace adm
