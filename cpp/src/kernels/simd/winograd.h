// The three transforms of Winograd's F(4x4, 3x3), each a 1-D rule applied along both axes.
//
// The polynomials are evaluated at 0, a, -a, b, -b and infinity. With a = 5/8 and b = 3/2 the
// rounding error is well below that of the textbook 1 and 2, for the same count of operations.
// Lagrange's denominators sit in the output transform, which keeps the weight transform, the
// dearest on small images, to six operations.
#pragma once

#include "kernels/simd/operands.h"
#include "kernels/simd/pointwise.h"

namespace adm::ADM_ISA {

constexpr float point_a = 0.625F;
constexpr float point_b = 1.5F;
constexpr float a2 = point_a * point_a;
constexpr float b2 = point_b * point_b;

// One point of the rule, since all six at once would not fit in the registers. The compiler shares
// the terms between neighbours. Those at b and -b are divided by b², so that all are of a size.
template <typename Vector>
ADM_INLINE Vector transform_weights(const Vector (&g)[3], int point) {
    if (point == 0 || point == winograd_patch - 1) return g[point == 0 ? 0 : 2];
    const Vector even = point <= 2 ? g[0] + times(g[2], a2) : g[2] + times(g[0], 1 / b2);
    const Vector odd = times(g[1], point <= 2 ? point_a : 1 / point_b);
    return point % 2 == 1 ? even + odd : even - odd;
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
    constexpr float over_b = 1 / (2 * (b2 - a2));
    const Floats even_a = m[1] + m[2];
    const Floats odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_b = m[3] - m[4];
    out[0] = over_0 * m[0] + over_a * even_a + over_b * even_b;
    out[1] = (over_a * point_a) * odd_a + (over_b * point_b) * odd_b;
    out[2] = (over_a * a2) * even_a + (over_b * b2) * even_b;
    out[3] = m[5] + (over_a * a2 * point_a) * odd_a + (over_b * b2 * point_b) * odd_b;
}

// Makes one word for each point, from that of each tap.
ADM_INLINE void transform_filter(auto word_of_tap, Rows out) {
    using Vector = decltype(word_of_tap(0));
    Vector taps[3][3];  // [x][y]
    ADM_UNROLL for (int tap = 0; tap < 9; ++tap) taps[tap % 3][tap / 3] = word_of_tap(tap);
    ADM_UNROLL for (int y = 0; y < winograd_patch; ++y) {
        Vector row[3];
        ADM_UNROLL for (int x = 0; x < 3; ++x) row[x] = transform_weights(taps[x], y);
        ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) {
            store(out.data, Floats(transform_weights(row, x)));
            out.data += out.stride;
            asm("" : "+r"(out.data));  // or else 36 addresses are kept on the stack
        }
    }
}

// Integers are rounded first and transformed after, which takes a third of the time.
[[gnu::flatten]] inline void winograd_weights(WeightType type, const std::byte* blocks,
                                              Index block_bytes, Index first_column,
                                              Index end_column, ColumnScales scales, Rows out) {
    with_block_column(type, [&]<typename Column>(const Column&) {
        const bool pairs = has_integers && scales != nullptr;
        for (Index k = 0; k < (pairs ? half_block : block_depth); ++k) {
            for (Index column = first_column; column < end_column; column += lanes) {
                const Rows to{out.data + k * panel_width + column, out.stride};
                const auto weight = [&](int tap, Index at) {
                    return Column(blocks + tap * block_bytes, column)[at];
                };
                const auto pair = [&](int tap) {
                    return Halves(as_pairs(weight(tap, k), weight(tap, k + half_block),
                                           load(scales + column)));
                };
                if (pairs) {
                    transform_filter(pair, to);
                } else {
                    transform_filter([&](int tap) { return weight(tap, k); }, to);
                }
            }
        }
    });
}

ADM_INLINE void activate_column(Floats (&line)[winograd_patch], Activation activation, Index c,
                                bool for_integers) {
    for (Floats& x : line) x = x * load(activation.scale + c) + load(activation.shift + c);
    if (activation.silu) has_integers&& for_integers ? apply_silu<true>(line) : apply_silu(line);
}

[[gnu::flatten]] inline void winograd_column(const float* const* column, Index channels,
                                             Activation activation, bool for_integers, Index ahead,
                                             Rows out) {
    // A pixel outside reads one that is inside, so that all six can be activated side by side.
    const float* pixels[winograd_patch];
    ADM_UNROLL for (int y = 0; y < winograd_patch; ++y) pixels[y] =
        column[column[y] != nullptr ? y : 1];
    const bool is_inside = column[0] != nullptr && column[winograd_patch - 1] != nullptr;
    for (Index c = 0; c < channels; c += lanes) {
        Floats line[winograd_patch];
        Floats points[winograd_patch];
        ADM_UNROLL for (int y = 0; y < winograd_patch; ++y) {
            line[y] = load(pixels[y] + c);
            __builtin_prefetch(pixels[y] + c + ahead, 0, 2);
        }
        if (activation.scale != nullptr) activate_column(line, activation, c, for_integers);
        if (!is_inside) {
            ADM_UNROLL for (int y = 0; y < winograd_patch; ++y) {
                if (column[y] == nullptr) line[y] = Floats{};
            }
        }
        transform_input(line, points);
        ADM_UNROLL for (int y = 0; y < winograd_patch; ++y)
            store(out.data + y * out.stride + c, points[y]);
    }
}

template <bool Paired>
[[gnu::flatten]] void winograd_rows(const float* const* columns, Index channels, Rows floats,
                                    const LeftSide& side) {
    const LeftSide out = side;
    const auto for_each_point = [&](Index y, auto action) {
        const float* from[winograd_patch];
        ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) from[x] =
            columns[x] + y * floats.stride;
        for (Index c = 0; c < channels; c += lanes) {
            Floats line[winograd_patch];
            Floats points[winograd_patch];
            ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) line[x] = load(from[x] + c);
            transform_input(line, points);
            ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) action(x, c, points[x]);
        }
    };
    if (!has_integers || out.scales == nullptr) {
        for (Index y = 0; y < winograd_patch; ++y) {
            for_each_point(y, [&](int x, Index c, Floats point) {
                store(
                    out.data + (y * winograd_patch + x) * out.stride + place_of(c, out.pass_stride),
                    point);
            });
        }
        return;
    }
    narrow_groups<Paired, winograd_patch>(
        winograd_patch, channels, out, [&](Index y, Floats(&squares)[winograd_patch]) {
            float* rows = floats.data + y % 2 * winograd_patch * floats.stride;
            for_each_point(y, [&](int x, Index c, Floats point) {
                store(rows + x * floats.stride + c, point);
                squares[x] += point * point;
            });
            return ConstRows{rows, floats.stride};
        });
}

[[gnu::flatten]] inline void winograd_output(ConstRows in, Index height, Index width,
                                             const Sink& destination, Rows moments) {
    const Sink sink = destination;
    for_each_column(sink, [&](Index c, const auto& column) {
        Floats columns[winograd_patch][winograd_tile];
        Floats line[winograd_patch];
        ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) {
            ADM_UNROLL for (int y = 0; y < winograd_patch; ++y) line[y] =
                load(in.data + (y * winograd_patch + x) * in.stride + c);
            transform_output(line, columns[x]);
        }
        Floats origin{};  // as in `moments`
        Floats sum{};
        Floats squares{};
        ADM_UNROLL for (int y = 0; y < winograd_tile; ++y) {
            Floats row[winograd_tile];
            ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) line[x] = columns[x][y];
            transform_output(line, row);
            ADM_UNROLL for (int x = 0; x < winograd_tile; ++x) {
                if (y >= height || x >= width) continue;
                // The next tile is usually the one to the right.
                column.prefetch(y * sink.row_stride + (x + winograd_tile) * sink.pixel_stride);
                const Floats value =
                    column.put(y * sink.row_stride + x * sink.pixel_stride, row[x]);
                if (y == 0 && x == 0) origin = value;
                sum += value - origin;
                squares += (value - origin) * (value - origin);
            }
        }
        if (moments.data == nullptr) return;
        const Floats offset = sum * (1.0F / (winograd_tile * winograd_tile));
        store(moments.data + c, origin + offset);
        store(moments.data + moments.stride + c, squares - sum * offset);
    });
}

}  // namespace adm::ADM_ISA
