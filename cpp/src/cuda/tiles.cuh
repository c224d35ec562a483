// Products on tensor cores. A tile is an offset in shared memory, where it has rows of one chunk of
// f16 channels.
#pragma once

#include "cuda/kernels.cuh"
#include "cuda/tiled_weights.h"

namespace adm::cuda {

constexpr int warp_rows = 16;

// A warp's 16 rows of a tile, as [16 channels][register].
using Fragments = uint32_t[chunk / 16][4];

// A warp's 16 rows of results, as [8 columns][register]. Registers 0 and 1 are neighbours in
// sum_row(), from sum_column() on; 2 and 3 lie eight rows below.
template <int Columns>
using Sums = float[Columns / 8][4];

__device__ inline int lane() { return static_cast<int>(threadIdx.x % 32); }
__device__ inline int first_warp_row() {
    return static_cast<int>(threadIdx.x / 32 % 4) * warp_rows;
}
__device__ inline int sum_row() { return first_warp_row() + lane() / 4; }
__device__ inline int sum_column() { return lane() % 4 * 2; }

// The row that this thread names in load_fragments.
__device__ inline int fragment_row() { return first_warp_row() + lane() % warp_rows; }

__device__ inline void load_fragments(Fragments& a, int row, int key) {
    const int first = row + place(lane() / 16, key);
#pragma unroll
    for (int k = 0; k < chunk / 16; ++k)
        load_matrices(a[k], shared_memory() + (first ^ place(2 * k, 0)));
}

// sums[i][j] += a[i] . tile[j]
template <int Columns>
__device__ void add_dot_products(Sums<Columns>& sums, const Fragments& a, int tile) {
    const std::byte* row = shared_memory() + tile + (lane() / 16 * 8 + lane() % 8) * row_bytes;
#pragma unroll
    for (int k = 0; k < chunk / 16; ++k) {
#pragma unroll
        for (int j = 0; j < Columns / 8; j += 2) {
            uint32_t b[4];
            load_matrices(b, row + j * 8 * row_bytes + place(2 * k + lane() / 8 % 2, lane()));
            multiply_add(sums[j], a[k], b[0], b[1]);
            multiply_add(sums[j + 1], a[k], b[2], b[3]);
        }
    }
}

// sums[i] += the sum over j of weights[i][j] tile[j]
__device__ inline void add_weighted_rows(Sums<chunk>& sums, const Sums<chunk>& weights, int tile) {
#pragma unroll
    for (int k = 0; k < chunk / 16; ++k) {
        const float (&left)[4] = weights[2 * k];
        const float (&right)[4] = weights[2 * k + 1];
        const uint32_t a[4]{pack(left[0], left[1]), pack(left[2], left[3]),
                            pack(right[0], right[1]), pack(right[2], right[3])};
        const std::byte* row = shared_memory() + tile + (16 * k + lane() % 16) * row_bytes;
#pragma unroll
        for (int j = 0; j < chunk / 8; j += 2) {
            uint32_t b[4];
            load_matrices<true>(b, row + place(j + lane() / 16, lane()));
            multiply_add(sums[j], a, b[0], b[1]);
            multiply_add(sums[j + 1], a, b[2], b[3]);
        }
    }
}

}  // namespace adm::cuda
