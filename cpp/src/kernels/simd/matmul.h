// Packed weights to floats, and the matrix product that nearly all the time goes to.
#pragma once

#include "kernels/simd/vector.h"

namespace adm::ADM_ISA {

// Reads one vector of columns from a packed block. A quantised one starts with [panel_width] f16
// scales, and q5_0 goes on with [panel_width] words of fifth bits. The values follow, as
// [block_depth][panel_width]; 4-bit ones k and k + 16 share a byte.
template <WeightType Type>
class BlockColumn {
public:
    BlockColumn() = default;
    ADM_INLINE BlockColumn(const std::byte* block, Index column) {
        if constexpr (value_bytes == 1) {
            scale_ = load_f16(block + column * 2);
            block += panel_width * 2;
        }
        if constexpr (Type == WeightType::q5_0) {
            high_bits_ = load_as<Ints>(block + column * 4);
            block += panel_width * 4;
        }
        values_ = block + column * value_bytes;
    }

    ADM_INLINE Floats operator[](Index depth) const {
        const std::byte* at = values_ + depth * panel_width * value_bytes;
        if constexpr (Type == WeightType::f32) return load_as<Floats>(at);
        if constexpr (Type == WeightType::f16) return load_f16(at);
        if constexpr (Type == WeightType::bf16) return Floats(load_u16(at) << 16);
        return __builtin_convertvector(
                   Type == WeightType::q8_0 ? load_i8(at) : small_integers(depth), Floats) *
               scale_;
    }

private:
    static constexpr Index value_bytes =
        Type == WeightType::f32 ? 4 : (Type < WeightType::q8_0 ? 2 : 1);

    ADM_INLINE Ints small_integers(Index depth) const {
        const auto k = static_cast<int>(depth);
        const Ints nibbles = load_i8(values_ + (depth & 15) * panel_width) >> (k >> 4 << 2) & 15;
        if constexpr (Type == WeightType::q4_0) return nibbles - 8;
        return nibbles - ((~high_bits_ >> k & 1) << 4);
    }

    const std::byte* values_ = nullptr;
    Floats scale_{};
    Ints high_bits_{};
};

// Calls `action` with a BlockColumn of the given type, which serves only to name that type.
template <typename Action>
ADM_INLINE void with_block_column(WeightType type, Action action) {
    switch (type) {
        case WeightType::f32:
            return action(BlockColumn<WeightType::f32>());
        case WeightType::f16:
            return action(BlockColumn<WeightType::f16>());
        case WeightType::bf16:
            return action(BlockColumn<WeightType::bf16>());
        case WeightType::q8_0:
            return action(BlockColumn<WeightType::q8_0>());
        case WeightType::q5_0:
            return action(BlockColumn<WeightType::q5_0>());
        case WeightType::q4_0:
            return action(BlockColumn<WeightType::q4_0>());
    }
}

inline void decode(WeightType type, const std::byte* block, float* out) {
    with_block_column(type, [&]<typename Column>(const Column&) {
        for (Index column = 0; column < panel_width; column += lanes) {
            const Column weights(block, column);
            ADM_UNROLL for (Index k = 0; k < block_depth; ++k) {
                store(out + k * panel_width + column, weights[k]);
            }
        }
    });
}

constexpr Index steps_per_prefetch = panel_width < 32 ? 2 : 4;

// One register tile, from `row` on. Each sum runs over the depth in order, so a result does not
// depend on how the work around it was split.
template <int Height, int Vectors>
ADM_INLINE void multiply_tile(const Product& product, Index row, const char* upcoming) {
    const Index a_stride = product.a.stride;
    const Index c_stride = product.c.stride;
    const float* a = product.a.data + row * a_stride;
    const float* b = product.b;
    float* c = product.c.data + row * c_stride;

    Floats sums[Height][Vectors];
    ADM_UNROLL for (int i = 0; i < Height; ++i) {
        ADM_UNROLL for (int j = 0; j < Vectors; ++j) {
            sums[i][j] = product.accumulate ? load(c + i * c_stride + j * lanes) : Floats{};
        }
    }
    const auto step = [&]() __attribute__((always_inline)) {
        Floats weights[Vectors];
        ADM_UNROLL for (int j = 0; j < Vectors; ++j) weights[j] = load(b + j * lanes);
        ADM_UNROLL for (int i = 0; i < Height; ++i) {
            const Floats value = splat(a[i * a_stride]);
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
    ADM_UNROLL for (int i = 0; i < Height; ++i) {
        ADM_UNROLL for (int j = 0; j < Vectors; ++j)
            store(c + i * c_stride + j * lanes, sums[i][j]);
    }
}

// Covers the rows from `row` on with the tallest tiles that fit.
template <int Height, int Vectors>
ADM_INLINE void multiply_rows(const Product& product, Index row) {
    constexpr Index bytes_per_step = sizeof(float) * panel_width / steps_per_prefetch;
    for (; row + Height <= product.rows; row += Height) {
        const Index fetched = row / tile_rows * product.depth * bytes_per_step;
        const char* upcoming = fetched < product.upcoming_bytes
                                   ? static_cast<const char*>(product.upcoming) + fetched
                                   : reinterpret_cast<const char*>(product.b);
        multiply_tile<Height, Vectors>(product, row, upcoming);
    }
    if constexpr (Height > 1) multiply_rows<Height - 1, Vectors>(product, row);
}

template <int Vectors = panel_vectors>
void multiply(const Product& product) {
    if constexpr (Vectors > 1) {
        if (product.columns <= (Vectors - 1) * lanes) return multiply<Vectors - 1>(product);
    }
    multiply_rows<tile_rows, Vectors>(product, 0);
}

}  // namespace adm::ADM_ISA
