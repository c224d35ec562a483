// A block's weights on their way through shared memory, one tile for each step, and their product
// with its pixels. Only this differs between GPUs: Hopper copies and multiplies in the background.
#pragma once

#include "cuda/hopper.cuh"
#include "cuda/tiles.cuh"

namespace adm::cuda {

constexpr int ring_stages = 3;
// Hopper's barriers. Nothing else may ever lie in their memory: PTX leaves it undefined what
// becomes of data that is stored there.
constexpr int barrier_bytes = ring_stages * 8;

template <int Width>
struct WeightRing {
    static constexpr int tile_bytes = Width * row_bytes;
    static constexpr int bytes = ring_stages * tile_bytes;

    const std::byte* weights;
    int steps;
    int barriers;  // where they start in shared memory

    // All threads of the block make each call. A step's stage is step % ring_stages.
    __device__ void open() const;
    __device__ void request(int step,
                            int stage) const;  // in the next group of copies, if it needs one
    __device__ void start_product(Sums<Width>& sums, const Fragments& a, int step, int stage) const;
    __device__ void finish_product(Sums<Width>& sums) const;

    __device__ std::byte* tile(int stage) const { return shared_memory() + stage * tile_bytes; }
    __device__ const std::byte* source(int step) const {
        return weights + Index{step} * tile_bytes;
    }
    __device__ uint32_t barrier(int stage) const {
        return shared_address(shared_memory()) + barriers + stage * 8;
    }
};

template <int Width>
__device__ void WeightRing<Width>::open() const {
    if (!on_hopper) return;
    if (threadIdx.x < ring_stages) {
        open_barrier(barrier(threadIdx.x));
        fence_background();
    }
    __syncthreads();
}

template <int Width>
__device__ void WeightRing<Width>::request(int step, int stage) const {
    if (on_hopper) {
        if (step >= steps || threadIdx.x != 0) return;
        copy_bulk<tile_bytes>(shared_address(tile(stage)), source(step), barrier(stage));
    } else {
        if (step >= steps) return;
        for (int at = threadIdx.x * 16; at < tile_bytes; at += blockDim.x * 16)
            copy_async(tile(stage) + at, source(step) + at);
    }
}

template <int Width>
__device__ void WeightRing<Width>::start_product(Sums<Width>& sums, const Fragments& a, int step,
                                                 int stage) const {
    if (!on_hopper) return add_dot_products<Width>(sums, a, stage * tile_bytes);
    await_phase(barrier(stage), static_cast<unsigned>(step) / ring_stages % 2);
    // A matrix descriptor counts in 16 bytes: the start, the stride of eight rows, and then the
    // mark of the 128-byte swizzle, which is what place() does.
    const uint64_t b = (shared_address(tile(0)) / 16 % (1 << 14) + stage * (tile_bytes / 16)) |
                       uint64_t{1} << 16 | uint64_t{8 * row_bytes / 16} << 32 | uint64_t{1} << 62;
    fence_products();
#pragma unroll
    for (int k = 0; k < chunk / 16; ++k) multiply_async<Width>(sums, a[k], b + 2 * k);
    commit_products();
}

template <int Width>
__device__ void WeightRing<Width>::finish_product(Sums<Width>& sums) const {
    if (on_hopper) await_products<Width>(sums);
}

}  // namespace adm::cuda
