// The matrix product that most of the time goes to.
#pragma once

#include <type_traits>

#include "kernels/simd/vector.h"

namespace adm::ADM_ISA {

constexpr Index tile_rows = 6;  // that a product keeps in registers
constexpr Index steps_per_fetch = panel_width < 32 ? 4 : 2;

// Spreads a product's fetching evenly over a number of turns. What they cannot cover goes at once.
class Fetcher {
public:
    ADM_INLINE Fetcher(Stretch stretch, Index turns)
        : at_(static_cast<const char*>(stretch.bytes > 0 ? stretch.data : this)) {
        for (; stretch.bytes > turns * step_; stretch.bytes -= step_) take_turn();
        while (step_ > 0 && 2 * stretch.bytes <= turns * step_) step_ /= 2;
    }

    ADM_INLINE void take_turn() {
        __builtin_prefetch(at_, 0, 2);
        at_ += step_;
    }

private:
    const char* at_;
    Index step_ = cache_line * sizeof(float);
};

// Sums of integers become floats here, unless more are to be added to them.
template <bool Paired = false, typename Vector, int Height, int Vectors>
ADM_INLINE void store_tile(const Product& product, Index row,
                           const Vector (&sums)[Height][Vectors]) {
    const Index c_stride = product.c.stride;
    float* c = product.c.data + row * c_stride;
    const auto finish = [&](auto value_of) __attribute__((always_inline)) {
        ADM_UNROLL for (int i = 0; i < Height; ++i) {
            ADM_UNROLL for (int j = 0; j < Vectors; ++j)
                store(c + i * c_stride + j * lanes, value_of(i, j));
        }
    };
    if (std::is_same_v<Vector, Floats> || product.row_scales == nullptr)
        return finish([&](int i, int j) { return Floats(sums[i][j]); });
    const RowScale* __restrict row_scales = product.row_scales + row;
    Floats column_steps[Vectors];
    ADM_UNROLL for (int j = 0; j < Vectors; ++j) column_steps[j] =
        load(product.scales + panel_width + j * lanes);
    finish([&](int i, int j) {
        return __builtin_convertvector(
                   Paired ? Ints(Words(sums[i][j]) - row_scales[i].excess) : Ints(sums[i][j]),
                   Floats) *
               column_steps[j] * row_scales[i].step;
    });
}

// One register tile, from `row` on. Each sum runs over the depth in order, so a result does not
// depend on how the work around it was split. `Vector` is Floats, or Ints for pairs of integers.
template <typename Vector, int Height, int Vectors>
ADM_INLINE void multiply_tile(const Product& product, Index row, Fetcher& fetcher) {
    const Index a_stride = product.a.stride;
    const Index c_stride = product.c.stride;
    const float* a = product.a.data + row * a_stride;
    const float* b = product.b;
    const float* c = product.c.data + row * c_stride;

    using Word = std::remove_reference_t<decltype(Vector{}[0])>;
    Vector sums[Height][Vectors];
    ADM_UNROLL for (int i = 0; i < Height; ++i) {
        ADM_UNROLL for (int j = 0; j < Vectors; ++j) {
            sums[i][j] =
                product.accumulate ? load_as<Vector>(c + i * c_stride + j * lanes) : Vector{};
        }
    }
    const auto step = [&]() __attribute__((always_inline)) {
        Vector weights[Vectors];
        ADM_UNROLL for (int j = 0; j < Vectors; ++j) weights[j] = load_as<Vector>(b + j * lanes);
        ADM_UNROLL for (int i = 0; i < Height; ++i) {
            const Vector value = load_as<Word>(a + i * a_stride) - Vector{};
            ADM_UNROLL for (int j = 0; j < Vectors; ++j) add_product(sums[i][j], value, weights[j]);
        }
        a += 1;
        b += panel_width;
    };
    Index left = product.depth;
    for (; left >= 2 * steps_per_fetch; left -= 2 * steps_per_fetch) {
        ADM_UNROLL for (Index k = 0; k < 2 * steps_per_fetch; ++k) {
            if (k % steps_per_fetch == 0) fetcher.take_turn();
            step();
        }
    }
    for (; left > 0; --left) step();
    store_tile(product, row, sums);
}

// Covers the rows from `row` on with the tallest tiles that fit.
template <typename Vector, int Height, int Vectors>
ADM_INLINE void multiply_rows(const Product& product, Index row, Fetcher& fetcher) {
    for (; row + Height <= product.rows; row += Height)
        multiply_tile<Vector, Height, Vectors>(product, row, fetcher);
    if constexpr (Height > 1) multiply_rows<Vector, Height - 1, Vectors>(product, row, fetcher);
}

template <int Vectors = panel_vectors>
void multiply(const Product& product) {
    if constexpr (Vectors > 1) {
        if (product.columns <= (Vectors - 1) * lanes) return multiply<Vectors - 1>(product);
    }
    Fetcher fetcher(product.upcoming,
                    (product.rows + tile_rows - 1) / tile_rows * (product.depth / steps_per_fetch));
    if constexpr (has_integers) {
        if (product.scales != nullptr)
            return multiply_rows<Ints, tile_rows, Vectors>(product, 0, fetcher);
    }
    multiply_rows<Floats, tile_rows, Vectors>(product, 0, fetcher);
}

}  // namespace adm::ADM_ISA
