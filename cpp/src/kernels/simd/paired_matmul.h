// The integer product with a third fewer multiplications, for a CPU whose adders would stand idle.
//
// By Winograd's inner product, a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two
// terms are the excess of a row and of a column, and are summed once for each. Sums wrap around,
// so the result has the very bits of the plain product.
#pragma once

#include "kernels/simd/matmul.h"

namespace adm::ADM_ISA {

constexpr int paired_rows = 4;
constexpr Index fetches_per_block = 6;
static_assert(lanes == half_block);

// The first tile of a product finds minus each column's excess, and the others start from it.
template <bool IsFirst>
struct PairedTile {
    const float* a[paired_rows];
    const float* b;
    Ints sums[paired_rows][panel_vectors];
    Ints column_excess[panel_vectors];

    ADM_INLINE Ints left(int i, int k) const { return load_as<int32_t>(a[i] + k) - Ints{}; }
    ADM_INLINE Ints right(int k, int j) const {
        return load_as<Ints>(b + k * panel_width + j * lanes);
    }

    ADM_INLINE void add_word(int k) {
        Ints weights[panel_vectors];
        ADM_UNROLL for (int j = 0; j < panel_vectors; ++j) weights[j] = right(k, j);
        ADM_UNROLL for (int i = 0; i < paired_rows; ++i) {
            const Ints value = left(i, k);
            ADM_UNROLL for (int j = 0; j < panel_vectors; ++j)
                add_product(sums[i][j], value, weights[j]);
        }
    }

    ADM_INLINE void add_pair(int k) {
        Ints b0[panel_vectors];
        Ints b1[panel_vectors];
        ADM_UNROLL for (int j = 0; j < panel_vectors; ++j) {
            b0[j] = right(k, j);
            b1[j] = right(k + 1, j);
            if (IsFirst) add_product(column_excess[j], b0[j], b1[j]);
        }
        ADM_UNROLL for (int i = 0; i < paired_rows; ++i) {
            const Ints a0 = left(i, k);
            const Ints a1 = left(i, k + 1);
            ADM_UNROLL for (int j = 0; j < panel_vectors; ++j)
                add_product_of_sums(sums[i][j], a0, b1[j], a1, b0[j]);
        }
    }

    // The pairs are those of starts_pair, and take turns with single words.
    ADM_INLINE void add_block(Index a_stride, Fetcher& fetcher) {
        ADM_UNROLL for (int k = 0; k < lanes; k += 6) {
            add_pair(k);
            add_word(k + 2);
            fetcher.take_turn();
            if (k + 4 < lanes) add_pair(k + 4);
            add_word(k + 3);
            fetcher.take_turn();
        }
        ADM_UNROLL for (const float*& pointer : a) {
            __builtin_prefetch(pointer + paired_rows * a_stride);
            pointer += lanes;
            asm("" : "+r"(pointer));  // or else 64 offsets are kept on the stack
        }
        b += lanes * panel_width;
    }
};

template <bool IsFirst, bool Accumulates>
[[gnu::noinline]] void multiply_paired_tile(const Product& product, Index row,
                                            Words* __restrict start, Fetcher& shared_fetcher) {
    Fetcher fetcher = shared_fetcher;  // a copy, which stays in registers
    const Index a_stride = product.a.stride;
    PairedTile<IsFirst> tile{.b = product.b};
    ADM_UNROLL for (int i = 0; i < paired_rows; ++i) {
        tile.a[i] = product.a.data + (row + i) * a_stride;
        const float* c = product.c.data + (row + i) * product.c.stride;
        ADM_UNROLL for (int j = 0; j < panel_vectors; ++j) {
            Words sum = IsFirst ? Words{} : start[j];
            if (Accumulates) sum += load_as<Words>(c + j * lanes);
            settle(tile.sums[i][j] = Ints(sum));
            __builtin_prefetch(c + Index{Accumulates} * paired_rows * product.c.stride + j * lanes,
                               1);
        }
    }
    const float* end = product.b + product.depth * panel_width;
    do {
        tile.add_block(a_stride, fetcher);
    } while (tile.b < end);
    shared_fetcher = fetcher;
    ADM_UNROLL for (int j = 0; IsFirst && j < panel_vectors; ++j) {
        start[j] = -Words(tile.column_excess[j]);
        ADM_UNROLL for (auto& sums : tile.sums) sums[j] = Ints(Words(sums[j]) + start[j]);
    }
    store_tile<true>(product, row, tile.sums);
}

template <bool Accumulates>
ADM_INLINE void multiply_paired_rows(const Product& product) {
    Fetcher fetcher(product.upcoming,
                    product.rows / paired_rows * (product.depth / lanes) * fetches_per_block);
    Words start[panel_vectors];
    multiply_paired_tile<true, Accumulates>(product, 0, start, fetcher);
    Index row = paired_rows;
    for (; row + paired_rows <= product.rows; row += paired_rows)
        multiply_paired_tile<false, Accumulates>(product, row, start, fetcher);
    if (row == product.rows) return;
    Fetcher nothing({}, 0);
    multiply_rows<Ints, paired_rows - 1, panel_vectors>(product, row, nothing);
}

inline void multiply_paired(const Product& product) {
    if (product.scales == nullptr || product.rows < 2 * paired_rows ||
        product.columns <= panel_width - lanes)
        return multiply(product);
    product.accumulate ? multiply_paired_rows<true>(product) : multiply_paired_rows<false>(product);
}

}  // namespace adm::ADM_ISA
