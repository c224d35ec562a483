// Makes the two sides of a product, as floats or as integers.
#pragma once

#include "kernels/simd/vector.h"

namespace adm::ADM_ISA {

constexpr Index half_block = block_depth / 2;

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

inline void decode(WeightType type, const std::byte* block, ColumnScales scales, float* out) {
    with_block_column(type, [&]<typename Column>(const Column&) {
        for (Index column = 0; column < panel_width; column += lanes) {
            const Column weights(block, column);
            if (scales == nullptr) {
                ADM_UNROLL for (Index k = 0; k < block_depth; ++k)
                    store(out + k * panel_width + column, weights[k]);
                continue;
            }
            const Floats factor = load(scales + column);
            ADM_UNROLL for (Index k = 0; k < half_block; ++k) {
                store(out + k * panel_width + column,
                      as_pairs(weights[k], weights[k + half_block], factor));
            }
        }
    });
}

inline void measure(const float* block, float* sizes) {
    for (Index column = 0; column < panel_width; column += lanes) {
        Floats squares[2]{load(sizes + column)};
        Floats largest = load(sizes + panel_width + column);
        ADM_UNROLL for (Index k = 0; k < block_depth; ++k) {
            const Floats value = load(block + k * panel_width + column);
            squares[k % 2] += value * value;
            largest = at_least(largest, magnitude(value));
        }
        store(sizes + column, squares[0] + squares[1]);
        store(sizes + panel_width + column, largest);
    }
}

// The offset of a word in its row.
ADM_INLINE Index place_of(Index word, Index pass_stride) {
    return word + (word & -pass_words) / pass_words * (pass_stride - pass_words);
}

// What a unit of this row is to be worth. A row with NaN or infinity gets one that is not finite.
ADM_INLINE float step_of(const float* row, Index depth) {
    Floats squares[2]{};
    for (Index c = 0; c < depth; c += 2 * lanes) {
        ADM_UNROLL for (Index i = 0; i < 2; ++i) squares[i] +=
            load(row + c + i * lanes) * load(row + c + i * lanes);
    }
    const float total = sum_of_lanes(squares[0] + squares[1]);
    if (!(total < 1e-28F || total > 1e38F)) [[likely]]
        return __builtin_sqrtf(total) * (1 / row_length);
    // The squares are out of range, so the largest value bounds the length.
    Floats largest = splat(1e-33F);
    for (Index c = 0; c < depth; c += lanes) largest = at_least(largest, magnitude(load(row + c)));
    return largest_lane(largest) * (__builtin_sqrtf(static_cast<float>(depth)) / row_length);
}

inline void narrow(ConstRows in, Index rows, Index depth, const LeftSide& side) {
    const LeftSide out = side;  // a copy, which the stores cannot alias
    for (Index row = 0; row < rows; ++row)
        out.steps[row * out.steps_stride] = step_of(in.data + row * in.stride, depth);
    for (Index row = 0; row < rows; ++row) {
        const float* from = in.data + row * in.stride;
        const Floats factor = splat(1 / out.steps[row * out.steps_stride]);
        for (Index c = 0; c < depth; c += block_depth) {
            float* to = out.data + row * out.stride + place_of(c / 2, out.pass_stride);
            ADM_UNROLL for (Index k = 0; k < half_block; k += lanes) store(
                to + k, as_pairs(load(from + c + k), load(from + c + half_block + k), factor));
        }
    }
}

}  // namespace adm::ADM_ISA
