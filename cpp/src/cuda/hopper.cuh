// The instructions that only Hopper has. Like platform.cuh, this has a twin in the tests. Barriers
// and destinations are addresses in shared memory.
#pragma once

#include "cuda/platform.cuh"

namespace adm::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool on_hopper = true;
#define ADM_HOPPER(...) asm volatile(__VA_ARGS__)
#else
constexpr bool on_hopper = false;
#define ADM_HOPPER(...) __trap()  // a debug build assembles even what is never reached
#endif

// Each of its phases ends when one bulk copy has landed.
__device__ inline void open_barrier(uint32_t barrier) {
    ADM_HOPPER("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier));
}

// Shows this thread's writes to the copies and products that run in the background.
__device__ inline void fence_background() {
    ADM_HOPPER("fence.proxy.async.shared::cta;" : : : "memory");
}

template <int Bytes>
__device__ void copy_bulk(uint32_t to, const void* from, uint32_t barrier) {
    ADM_HOPPER(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %3;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];" ::
            "r"(to),
        "l"(from), "r"(barrier), "n"(Bytes) : "memory");
}

// Waits for as long as the barrier is in a phase of this parity.
__device__ inline void await_phase(uint32_t barrier, uint32_t parity) {
    ADM_HOPPER(
        "{\n.reg .pred landed;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 landed, [%0], %1;\n"
        "@!landed bra again;\n}" ::"r"(barrier),
        "r"(parity) : "memory");
}

// Shows this warp's registers to the products that follow.
__device__ inline void fence_products() { ADM_HOPPER("wgmma.fence.sync.aligned;" : : : "memory"); }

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
        ADM_HOPPER("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 {"          \
                   ADM_NAMES_##width "}, " factors ", 1, 1, 1, 0;"                         \
                   : __VA_ARGS__                                                           \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
// clang-format on

// Starts four warps' sums[64][Width] += a[64][16] b[Width][16]', where b is a matrix descriptor.
template <int Width>
__device__ void multiply_async(float (&sums)[Width / 8][4], const uint32_t (&a)[4], uint64_t b) {
    ADM_WGMMA(32, "{%16,%17,%18,%19}, %20", ADM_RUN(0));
    ADM_WGMMA(64, "{%32,%33,%34,%35}, %36", ADM_RUN(0), ADM_RUN(4));
    ADM_WGMMA(96, "{%48,%49,%50,%51}, %52", ADM_RUN(0), ADM_RUN(4), ADM_RUN(8));
    ADM_WGMMA(128, "{%64,%65,%66,%67}, %68", ADM_RUN(0), ADM_RUN(4), ADM_RUN(8), ADM_RUN(12));
}

__device__ inline void commit_products() {
    ADM_HOPPER("wgmma.commit_group.sync.aligned;" : : : "memory");
}

// Waits for all that this warp has committed.
template <int Width>
__device__ void await_products(float (&sums)[Width / 8][4]) {
    ADM_HOPPER("wgmma.wait_group.sync.aligned 0;" : : : "memory");
#pragma unroll
    for (int j = 0; j < Width / 8; ++j) asm volatile("" : ADM_FOUR(j));  // no use moves above this
}

}  // namespace adm::cuda
