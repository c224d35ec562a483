#include "kernels/panels.h"

#include <algorithm>
#include <array>

#include "kernels/column_scales.h"

namespace adm {
namespace {

constexpr Index widest_panel = 64;

// A panel of integers takes the first half of the floats' place, and its scales follow.
void narrow_panel(const Primitives& simd, Index depth, float* panel) {
    const Index width = simd.panel_width;
    std::array<float, 2 * widest_panel> scales{};
    for (Index k = 0; k < depth; k += block_depth) simd.measure(panel + k * width, scales.data());
    settle_scales(width, depth, scales.data());
    for (Index k = 0; k < depth; k += block_depth) {
        simd.decode(WeightType::f32, reinterpret_cast<const std::byte*>(panel + k * width),
                    scales.data(), panel + k / 2 * width);
    }
    std::copy_n(scales.data(), 2 * width, panel + depth / 2 * width);
}

// `whole.b` is [panel of columns][depth][panel width], and its depth counts values.
void multiply_panels(const Primitives& simd, const Product& whole, bool integers) {
    for (Index first = 0; first < whole.columns; first += simd.panel_width) {
        Product panel = whole;
        panel.b += first * whole.depth;
        panel.c.data += first;
        panel.depth = words_of(whole.depth, integers);
        panel.columns = std::min(simd.panel_width, whole.columns - first);
        if (integers) panel.scales = panel.b + panel.depth * simd.panel_width;
        // The next panel lies right after this one. Those of a large image are far from the cache.
        panel.upcoming =
            stretch_of(panel.b + whole.depth * simd.panel_width, panel.depth * simd.panel_width);
        simd.multiply(panel);
    }
}

}  // namespace

// [panel of tokens][channel][panel width]
void TokenPanels::pack_for_scores(ConstRows in, float* packed) const {
    const Index width = simd->panel_width;
    for (Index first = 0; first < tokens; first += width) {
        float* panel = packed + first * channels;
        simd->make_panel({in.data + first * in.stride, in.stride}, tokens - first, channels, panel);
        if (integers) narrow_panel(*simd, channels, panel);
    }
}

void TokenPanels::scores(ConstRows a, Index rows, const float* packed, Rows out,
                         const RowScale* row_scales) const {
    multiply_panels(*simd,
                    {.a = a,
                     .b = packed,
                     .c = out,
                     .rows = rows,
                     .depth = channels,
                     .columns = tokens,
                     .row_scales = row_scales},
                    integers);
}

// [panel of channels][token][panel width]
void TokenPanels::pack_for_mixing(ConstRows in, float* packed) const {
    const Index width = simd->panel_width;
    for (Index first = 0; first < channels; first += width) {
        float* panel = packed + first * tokens;
        const Index count = std::min(width, channels - first);
        for (Index i = 0; i < tokens; ++i) {
            float* row = panel + i * width;
            std::fill(std::copy_n(in.data + i * in.stride + first, count, row), row + width, 0.0F);
        }
        if (integers) narrow_panel(*simd, tokens, panel);
    }
}

void TokenPanels::mix(ConstRows a, Index rows, const float* packed, Rows out,
                      const RowScale* row_scales) const {
    multiply_panels(*simd,
                    {.a = a,
                     .b = packed,
                     .c = out,
                     .rows = rows,
                     .depth = tokens,
                     .columns = channels,
                     .row_scales = row_scales},
                    integers);
}

}  // namespace adm
