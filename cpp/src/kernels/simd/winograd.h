// The three transforms of Winograd's F(4x4, 3x3), each a 1-D rule applied along both axes.
//
// The polynomials are evaluated at 0, a, -a, b, -b and infinity. With a = 5/8 and b = 3/2 the
// rounding error is well below that of the textbook 1 and 2, for the same count of operations.
// Lagrange's denominators sit in the output transform, which keeps the weight transform, the
// dearest on small images, to six operations.
#pragma once

#include "kernels/simd/matmul.h"
#include "kernels/simd/pointwise.h"

namespace adm::ADM_ISA {

constexpr float point_a = 0.625F;
constexpr float point_b = 1.5F;
constexpr float a2 = point_a * point_a;
constexpr float b2 = point_b * point_b;

ADM_INLINE void transform_weights(const Floats (&g)[3], Floats (&out)[winograd_patch]) {
    const Floats even_a = g[0] + a2 * g[2];
    const Floats even_b = g[0] + b2 * g[2];
    out[0] = g[0];
    out[1] = even_a + point_a * g[1];
    out[2] = even_a - point_a * g[1];
    out[3] = even_b + point_b * g[1];
    out[4] = even_b - point_b * g[1];
    out[5] = g[2];
}

ADM_INLINE void transform_input(const Floats (&d)[winograd_patch], Floats (&out)[winograd_patch]) {
    const Floats even_a = d[4] - b2 * d[2];
    const Floats odd_a = d[3] - b2 * d[1];
    const Floats even_b = d[4] - a2 * d[2];
    const Floats odd_b = d[3] - a2 * d[1];
    out[0] = (d[4] - (a2 + b2) * d[2]) + (a2 * b2) * d[0];
    out[1] = even_a + point_a * odd_a;
    out[2] = even_a - point_a * odd_a;
    out[3] = even_b + point_b * odd_b;
    out[4] = even_b - point_b * odd_b;
    out[5] = (d[5] - (a2 + b2) * d[3]) + (a2 * b2) * d[1];
}

ADM_INLINE void transform_output(const Floats (&m)[winograd_patch], Floats (&out)[winograd_tile]) {
    constexpr float over_0 = 1 / (a2 * b2);
    constexpr float over_a = 1 / (2 * a2 * (a2 - b2));
    constexpr float over_b = 1 / (2 * b2 * (b2 - a2));
    const Floats even_a = m[1] + m[2];
    const Floats odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_b = m[3] - m[4];
    out[0] = over_0 * m[0] + over_a * even_a + over_b * even_b;
    out[1] = (over_a * point_a) * odd_a + (over_b * point_b) * odd_b;
    out[2] = (over_a * a2) * even_a + (over_b * b2) * even_b;
    out[3] = m[5] + (over_a * a2 * point_a) * odd_a + (over_b * b2 * point_b) * odd_b;
}

// Applies Rule down the columns of get(y, x) and then along the rows, into put(y, x, value).
template <int In, int Out, void Rule(const Floats (&)[In], Floats (&)[Out])>
ADM_INLINE void transform_square(auto get, auto put) {
    Floats columns[In][Out];
    Floats line[In];
    ADM_UNROLL for (int x = 0; x < In; ++x) {
        ADM_UNROLL for (int y = 0; y < In; ++y) line[y] = get(y, x);
        Rule(line, columns[x]);
    }
    ADM_UNROLL for (int y = 0; y < Out; ++y) {
        Floats row[Out];
        ADM_UNROLL for (int x = 0; x < In; ++x) line[x] = columns[x][y];
        Rule(line, row);
        ADM_UNROLL for (int x = 0; x < Out; ++x) put(y, x, row[x]);
    }
}

// A `put` for transform_square that writes the points to successive rows.
ADM_INLINE auto to_points(float* first, Index stride) {
    return [=](int y, int x, Floats value) {
        store(first + (y * winograd_patch + x) * stride, value);
    };
}

[[gnu::flatten]] inline void winograd_weights(WeightType type, const std::byte* blocks,
                                              Index block_bytes, Index first_column,
                                              Index end_column, Rows out) {
    with_block_column(type, [&]<typename Column>(const Column&) {
        for (Index k = 0; k < block_depth; ++k) {
            for (Index column = first_column; column < end_column; column += lanes) {
                transform_square<3, winograd_patch, transform_weights>(
                    [&](int y, int x) {
                        return Column(blocks + (y * 3 + x) * block_bytes, column)[k];
                    },
                    to_points(out.data + k * panel_width + column, out.stride));
            }
        }
    });
}

[[gnu::flatten]] inline void winograd_input(const float* const* rows, Index offset,
                                            Index pixel_stride, Rows out) {
    for (Index c = 0; c < block_depth; c += lanes) {
        transform_square<winograd_patch, winograd_patch, transform_input>(
            [&](int y, int x) { return load(rows[y] + offset + x * pixel_stride + c); },
            to_points(out.data + c, out.stride));
    }
}

[[gnu::flatten]] inline void winograd_output(ConstRows in, Index height, Index width,
                                             const Sink& sink) {
    for_each_column(sink, [&](Index c, const auto& column) {
        transform_square<winograd_patch, winograd_tile, transform_output>(
            [&](int y, int x) { return load(in.data + (y * winograd_patch + x) * in.stride + c); },
            [&](int y, int x, Floats value) {
                if (y >= height || x >= width) return;
                // The next tile is usually the one to the right.
                column.prefetch(y * sink.row_stride + (x + winograd_tile) * sink.pixel_stride);
                column.put(y * sink.row_stride + x * sink.pixel_stride, value);
            });
    });
}

}  // namespace adm::ADM_ISA
