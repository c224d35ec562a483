// Makes the two sides of a product, as floats or as integers.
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

// For a row whose squares are out of range: its largest value bounds its length.
[[gnu::cold, gnu::noinline]] inline float step_of_extreme(const float* row, Index depth) {
    Floats largest = splat(1e-33F);
    for (Index c = 0; c < depth; c += lanes) largest = at_least(largest, magnitude(load(row + c)));
    return largest_lane(largest) * (__builtin_sqrtf(static_cast<float>(depth)) / row_length);
}

// Of a block's 16 words, paired_matmul.h multiplies five pairs in its own way. That takes 11
// multiplications and 10 additions, which keeps two units of each kind busy.
constexpr bool starts_pair(int word) { return word % 6 == 0 || word % 6 == 4; }

ADM_INLINE void add_excess(Ints& sum, Ints block) {
    add_product(sum, block, shuffled(block, Ints{}, [](int lane) {
                    return starts_pair(lane) ? lane + 1 : int{lanes};
                }));
}

// Rows whose steps are known. They wait a while, since the root and the quotient take long.
template <int Count>
struct MeasuredRows {
    ConstRows in;
    float steps[Count + lanes];
    float factors[Count + lanes];

    // `squares` has each row's sums of squares, lane by lane, and the largest bounds its values.
    // A row with NaN or infinity gets a step that is not finite.
    template <int First = 0>
    ADM_INLINE void measure(const Floats (&squares)[Count], Index depth) {
        constexpr int count = Count - First < lanes ? Count - First : lanes;
        constexpr float ratio = row_length / largest_in_row;
        Floats some[count];
        ADM_UNROLL for (int i = 0; i < count; ++i) some[i] = squares[First + i];
        const Floats total = across_each(some, [](Floats a, Floats b) { return a + b; });
        const Floats largest = across_each(some, [](Floats a, Floats b) { return at_least(a, b); });
        store(steps + First,
              square_root(at_least(total, largest * (ratio * ratio))) * (1 / row_length));
        if (any_lane((total < 1e-28F) | (total > 1e37F))) [[unlikely]] {
            for (int i = 0; i < count; ++i) {
                if (total[i] < 1e-28F || total[i] > 1e37F)
                    steps[First + i] = step_of_extreme(in.data + (First + i) * in.stride, depth);
            }
        }
        store(factors + First, 1 / load(steps + First));
        if constexpr (First + count < Count) measure<First + count>(squares, depth);
    }

    template <bool Paired>
    ADM_INLINE void narrow(Index depth, const LeftSide& out) const {
        const ConstRows rows = in;
        Floats factor[Count];
        ADM_UNROLL for (int i = 0; i < Count; ++i) factor[i] = splat(factors[i]);
        Ints excess[Count]{};
        for (Index c = 0; c < depth; c += block_depth) {
            float* to = out.data + place_of(c / 2, out.pass_stride);
            ADM_UNROLL for (int i = 0; i < Count; ++i) {
                const float* from = rows.data + i * rows.stride + c;
                ADM_UNROLL for (Index k = 0; k < half_block; k += lanes) {
                    const Floats words =
                        as_pairs(load(from + k), load(from + half_block + k), factor[i]);
                    store(to + i * out.stride + k, words);
                    if constexpr (Paired) add_excess(excess[i], Ints(words));
                }
            }
        }
        ADM_UNROLL for (int i = 0; i < Count; ++i) out.scales[i * out.scales_stride].step =
            steps[i];
        if constexpr (Paired) {
            const Ints sums = across_each(excess, [](Ints a, Ints b) { return a + b; });
            ADM_UNROLL for (int i = 0; i < Count; ++i) out.scales[i * out.scales_stride].excess =
                sums[i];
        }
    }
};

ADM_INLINE LeftSide from_row(const LeftSide& side, Index row) {
    return {side.data + row * side.stride, side.stride, side.scales + row * side.scales_stride,
            side.scales_stride, side.pass_stride};
}

// Narrows `groups` of rows. make(group, squares) gives the floats of one, and sums their squares.
template <bool Paired, int Count>
ADM_INLINE void narrow_groups(Index groups, Index depth, const LeftSide& out, auto make) {
    MeasuredRows<Count> waiting[2];
    for (Index group = 0; group <= groups; ++group) {
        if (group < groups) {
            Floats squares[Count]{};
            waiting[group % 2].in = make(group, squares);
            waiting[group % 2].measure(squares, depth);
        }
        if (group > 0)
            waiting[(group - 1) % 2].template narrow<Paired>(depth,
                                                             from_row(out, (group - 1) * Count));
    }
}

template <bool Paired, int Count = 4>
void narrow(ConstRows in, Index rows, Index depth, const LeftSide& side) {
    const LeftSide out = side;  // a copy, which the stores cannot alias
    narrow_groups<Paired, Count>(
        rows / Count, depth, out, [&](Index group, Floats(&squares)[Count]) {
            const ConstRows own{in.data + group * Count * in.stride, in.stride};
            for (Index c = 0; c < depth; c += lanes) {
                ADM_UNROLL for (int i = 0; i < Count; ++i) {
                    const Floats value = load(own.data + i * own.stride + c);
                    squares[i] += value * value;
                }
            }
            return own;
        });
    if constexpr (Count > 1) {
        const Index done = rows - rows % Count;
        if (done < rows)
            narrow<Paired, 1>({in.data + done * in.stride, in.stride}, rows - done, depth,
                              from_row(out, done));
    }
}

}  // namespace adm::ADM_ISA
