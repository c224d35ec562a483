// A block's weights on their way through shared memory, one tile for each step, and their product
// with its pixels. Only this differs between GPUs: Hopper copies and multiplies in the background.
#pragma once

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

#ifndef __CUDA_ARCH_FEAT_SM90_ALL

template <int Width>
__device__ void WeightRing<Width>::open() const {}

template <int Width>
__device__ void WeightRing<Width>::request(int step, int stage) const {
    if (step >= steps) return;
    for (int at = threadIdx.x * 16; at < tile_bytes; at += blockDim.x * 16)
        copy_async(tile(stage) + at, source(step) + at);
}

template <int Width>
__device__ void WeightRing<Width>::start_product(Sums<Width>& sums, const Fragments& a,
                                                 int /*step*/, int stage) const {
    add_dot_products<Width>(sums, a, stage * tile_bytes);
}

template <int Width>
__device__ void WeightRing<Width>::finish_product(Sums<Width>& /*sums*/) const {}

#else

template <int Width>
__device__ void WeightRing<Width>::open() const {
    if (threadIdx.x < ring_stages) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(threadIdx.x)));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
}

template <int Width>
__device__ void WeightRing<Width>::request(int step, int stage) const {
    if (step >= steps || threadIdx.x != 0) return;
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %3;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];" ::
            "r"(shared_address(tile(stage))),
        "l"(source(step)), "r"(barrier(stage)), "n"(tile_bytes)
        : "memory");
}

// wgmma names each of its registers. The sums come first, in runs of 16.
// clang-format off
#define ADM_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define ADM_NAMES_64 ADM_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define ADM_NAMES_96 ADM_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define ADM_NAMES_128 ADM_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define ADM_FOUR(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define ADM_RUN(j) ADM_FOUR(j), ADM_FOUR(j + 1), ADM_FOUR(j + 2), ADM_FOUR(j + 3)
#define ADM_WGMMA(width, factors, ...)                                                     \
    if constexpr (Width == width)                                                          \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 {"        \
                     ADM_NAMES_##width "}, " factors ", 1, 1, 1, 0;"                       \
                     : __VA_ARGS__                                                         \
                     : "r"(a[k][0]), "r"(a[k][1]), "r"(a[k][2]), "r"(a[k][3]), "l"(b + 2 * k))
// clang-format on

template <int Width>
__device__ void WeightRing<Width>::start_product(Sums<Width>& sums, const Fragments& a, int step,
                                                 int stage) const {
    asm volatile(
        "{\n.reg .pred landed;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 landed, [%0], %1;\n"
        "@!landed bra again;\n}" ::"r"(barrier(stage)),
        "r"(static_cast<unsigned>(step) / ring_stages % 2)
        : "memory");
    // A matrix descriptor counts in 16 bytes: the start, the stride of eight rows, and then the
    // mark of the 128-byte swizzle, which is what place() does.
    const uint64_t b = (shared_address(tile(0)) / 16 % (1 << 14) + stage * (tile_bytes / 16)) |
                       uint64_t{1} << 16 | uint64_t{8 * row_bytes / 16} << 32 | uint64_t{1} << 62;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < chunk / 16; ++k) {
        ADM_WGMMA(32, "{%16,%17,%18,%19}, %20", ADM_RUN(0));
        ADM_WGMMA(64, "{%32,%33,%34,%35}, %36", ADM_RUN(0), ADM_RUN(4));
        ADM_WGMMA(96, "{%48,%49,%50,%51}, %52", ADM_RUN(0), ADM_RUN(4), ADM_RUN(8));
        ADM_WGMMA(128, "{%64,%65,%66,%67}, %68", ADM_RUN(0), ADM_RUN(4), ADM_RUN(8), ADM_RUN(12));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Width>
__device__ void WeightRing<Width>::finish_product(Sums<Width>& sums) const {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int j = 0; j < Width / 8; ++j) asm volatile("" : ADM_FOUR(j));  // no use moves above this
}

#endif

}  // namespace adm::cuda
