#include "kernels/panels.h"

#include <algorithm>

namespace adm {
namespace {

// `whole.b` is [panel of columns][depth][panel width].
void multiply_panels(const Primitives& simd, const Product& whole) {
    for (Index first = 0; first < whole.columns; first += simd.panel_width) {
        Product panel = whole;
        panel.b += first * whole.depth;
        panel.c.data += first;
        panel.columns = std::min(simd.panel_width, whole.columns - first);
        simd.multiply(panel);
    }
}

}  // namespace

// [panel of tokens][channel][panel width]
void TokenPanels::pack_for_scores(ConstRows in, float* packed) const {
    const Index width = simd->panel_width;
    for (Index first = 0; first < tokens; first += width) {
        float* panel = packed + first * channels;
        const Index count = std::min(width, tokens - first);
        if (count < width) std::fill_n(panel, width * channels, 0.0F);
        for (Index i = 0; i < count; ++i) {
            const float* token = in.data + (first + i) * in.stride;
            for (Index c = 0; c < channels; ++c) panel[c * width + i] = token[c];
        }
    }
}

void TokenPanels::scores(ConstRows a, Index rows, const float* packed, Rows out) const {
    multiply_panels(
        *simd, {.a = a, .b = packed, .c = out, .rows = rows, .depth = channels, .columns = tokens});
}

// [panel of channels][token][panel width]
void TokenPanels::pack_for_mixing(ConstRows in, float* packed) const {
    const Index width = simd->panel_width;
    for (Index i = 0; i < tokens; ++i) {
        for (Index first = 0; first < channels; first += width) {
            float* row = packed + first * tokens + i * width;
            const Index count = std::min(width, channels - first);
            std::fill(std::copy_n(in.data + i * in.stride + first, count, row), row + width, 0.0F);
        }
    }
}

void TokenPanels::mix(ConstRows a, Index rows, const float* packed, Rows out,
                      bool accumulate) const {
    multiply_panels(*simd, {.a = a,
                            .b = packed,
                            .c = out,
                            .rows = rows,
                            .depth = tokens,
                            .columns = channels,
                            .accumulate = accumulate});
}

}  // namespace adm
