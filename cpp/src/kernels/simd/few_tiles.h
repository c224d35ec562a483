// Winograd's products for a few tiles of integers. Writing transformed weights out and reading them
// back would take longer than using them, so here they never leave the registers.
#pragma once

#include "kernels/simd/matmul.h"
#include "kernels/simd/winograd.h"

namespace adm::ADM_ISA {

constexpr Index few_tiles_words = 2 * half_block;  // whose taps stay in the first-level cache

// The six points of row Y, for one vector of columns. `taps` is [word][tap].
template <int Tiles, int Y>
[[gnu::noinline]] void multiply_row_of_points(const FewTiles& few, const Halves* taps,
                                              Index first_word, Index words, Index column,
                                              Fetcher& shared_fetcher) {
    Fetcher fetcher = shared_fetcher;
    const float* a[winograd_patch];
    Ints sums[winograd_patch][Tiles];
    float* const c = few.sums.data + Y * winograd_patch * few.sums.stride + column;
    ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) {
        a[x] = few.inputs.data + (Y * winograd_patch + x) * few.inputs.stride + first_word;
        ADM_UNROLL for (int i = 0; i < Tiles; ++i) sums[x][i] =
            load_as<Ints>(c + x * few.sums.stride + i * panel_width);
    }
    for (Index k = 0; k < words; ++k, taps += 9) {
        Halves row[3];
        ADM_UNROLL for (int x = 0; x < 3; ++x) row[x] =
            transform_weights({taps[x], taps[3 + x], taps[6 + x]}, Y);
        ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) {
            const auto weights = Ints(transform_weights(row, x));
            ADM_UNROLL for (int i = 0; i < Tiles; ++i)
                add_product(sums[x][i], weights, a[x] + i * pass_words + k);
        }
        fetcher.take_turn();
        fetcher.take_turn();
    }
    ADM_UNROLL for (int x = 0; x < winograd_patch; ++x) {
        ADM_UNROLL for (int i = 0; i < Tiles; ++i)
            store(c + x * few.sums.stride + i * panel_width, Floats(sums[x][i]));
    }
    shared_fetcher = fetcher;
}

template <int Tiles = most_few_tiles>
ADM_INLINE void multiply_points(const FewTiles& few, const Halves* taps, Index first_word,
                                Index words, Index column, Fetcher& fetcher) {
    if constexpr (Tiles > 1) {
        if (few.tiles < Tiles)
            return multiply_points<Tiles - 1>(few, taps, first_word, words, column, fetcher);
    }
    [&]<int... Y>(std::integer_sequence<int, Y...>) {
        (multiply_row_of_points<Tiles, Y>(few, taps, first_word, words, column, fetcher), ...);
    }(std::make_integer_sequence<int, winograd_patch>());
}

inline void multiply_few_tiles(const FewTiles& few) {
    Halves taps[few_tiles_words * 9];
    const Index bytes_per_word = 9 * few.block_bytes / half_block;
    for (Index first = 0; first < few.words; first += few_tiles_words) {
        const Index words = smaller(few_tiles_words, few.words - first);
        const std::byte* blocks = few.blocks + first * bytes_per_word;
        Fetcher fetcher(
            {blocks + words * bytes_per_word, words * bytes_per_word},
            (few.end_column - few.first_column + lanes - 1) / lanes * winograd_patch * words * 2);
        for (Index column = few.first_column; column < few.end_column; column += lanes) {
            const Floats factor = load(few.scales + column);
            with_block_column(few.type, [&]<typename Column>(const Column&) {
                for (Index block = 0; block < words / half_block * 9; ++block) {
                    const Column weights(blocks + block * few.block_bytes, column);
                    Halves* to = taps + block / 9 * half_block * 9 + block % 9;
                    ADM_UNROLL for (Index k = 0; k < half_block; ++k) to[k * 9] =
                        Halves(as_pairs(weights[k], weights[k + half_block], factor));
                }
            });
            multiply_points(few, taps, first, words, column - few.first_column, fetcher);
        }
    }
}

}  // namespace adm::ADM_ISA
