// The matrix product that most of the time goes to.
#pragma once

#include <type_traits>

#include "kernels/simd/vector.h"

namespace adm::ADM_ISA {

#ifdef __wasm__  // a browser has 15 registers on x86, and spills a taller or an unrolled tile
constexpr int tallest = 2;
constexpr Index steps_per_prefetch = 1;
#else
constexpr int tallest = tile_rows;
constexpr Index steps_per_prefetch = panel_width < 32 ? 2 : 4;
#endif

// Sums of integers become floats here, unless more are to be added to them.
template <typename Vector, int Height, int Vectors>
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
    if (std::is_same_v<Vector, Floats> || product.steps == nullptr)
        return finish([&](int i, int j) { return Floats(sums[i][j]); });
    const float* __restrict row_steps = product.steps + row;
    Floats column_steps[Vectors];
    ADM_UNROLL for (int j = 0; j < Vectors; ++j) column_steps[j] =
        load(product.scales + panel_width + j * lanes);
    finish([&](int i, int j) {
        return __builtin_convertvector(sums[i][j], Floats) * column_steps[j] * row_steps[i];
    });
}

// One register tile, from `row` on. Each sum runs over the depth in order, so a result does not
// depend on how the work around it was split. `Vector` is Floats, or Ints for pairs of integers.
template <typename Vector, int Height, int Vectors>
ADM_INLINE void multiply_tile(const Product& product, Index row, const char* upcoming) {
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
    for (; left >= steps_per_prefetch; left -= steps_per_prefetch) {
        ADM_UNROLL for (Index line = 0; line < panel_width; line += cache_line) {
            __builtin_prefetch(upcoming, 0, 2);
            upcoming += cache_line * sizeof(float);
        }
        ADM_UNROLL for (Index k = 0; k < steps_per_prefetch; ++k) step();
    }
    for (; left > 0; --left) step();
    store_tile(product, row, sums);
}

// Covers the rows from `row` on with the tallest tiles that fit.
template <typename Vector, int Height, int Vectors>
ADM_INLINE void multiply_rows(const Product& product, Index row) {
    constexpr Index bytes_per_step = sizeof(float) * panel_width / steps_per_prefetch;
    for (; row + Height <= product.rows; row += Height) {
        const Index fetched = row / tile_rows * product.depth * bytes_per_step;
        const char* upcoming = fetched < product.upcoming_bytes
                                   ? static_cast<const char*>(product.upcoming) + fetched
                                   : reinterpret_cast<const char*>(product.b);
        multiply_tile<Vector, Height, Vectors>(product, row, upcoming);
    }
    if constexpr (Height > 1) multiply_rows<Vector, Height - 1, Vectors>(product, row);
}

template <int Vectors = panel_vectors>
void multiply(const Product& product) {
    if constexpr (Vectors > 1) {
        if (product.columns <= (Vectors - 1) * lanes) return multiply<Vectors - 1>(product);
    }
    if constexpr (has_integers) {
        if (product.scales != nullptr) return multiply_rows<Ints, tallest, Vectors>(product, 0);
    }
    multiply_rows<Floats, tallest, Vectors>(product, 0);
}

}  // namespace adm::ADM_ISA
