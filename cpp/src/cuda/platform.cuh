// All that the kernels need from CUDA and from PTX, on compute capability 8.0 and later. The tests
// have a twin of this file that runs the kernels on a CPU.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace adm::cuda {

inline void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or ggml would find it, and abort
    if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
    fail(Fault::compute, "the CUDA device failed (", cudaGetErrorString(status),
         "); check its driver, or use the portable kernels");
}

struct Grid {
    dim3 blocks;
    int threads;
    int shared_bytes = 0;
};

struct Queue {
    cudaStream_t stream;

    template <typename Arguments>
    void launch(void (*kernel)(Arguments), const Grid& grid, const Arguments& arguments) const {
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   grid.shared_bytes));
        kernel<<<grid.blocks, grid.threads, grid.shared_bytes, stream>>>(arguments);
        check(cudaGetLastError());
    }
};

__device__ inline std::byte* shared_memory() {
    extern __shared__ __align__(1024) std::byte memory[];
    return memory;
}

__device__ inline uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline float2 unpack(uint32_t halves) {
    return __half22float2(reinterpret_cast<const __half2&>(halves));
}

__device__ inline uint32_t pack(float low, float high) {
    const __half2 halves = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(halves);
}

__device__ inline float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The value that the thread at `lane ^ mask` gives.
__device__ inline float exchange(float value, int mask) {
    return __shfl_xor_sync(0xFFFFFFFF, value, mask);
}

// Starts to copy 16 bytes to shared memory, or to zero them without reading any.
__device__ inline void copy_async(void* to, const void* from, bool present = true) {
    asm volatile(
        "{\n.reg .pred absent;\nsetp.eq.b32 absent, %2, 0;\n"
        "cp.async.cg.shared.global [%0], [%1], 16, absent;\n}" ::"r"(shared_address(to)),
        "l"(from), "r"(int{present})
        : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's copies, but for the latest groups that it committed.
template <int Pending>
__device__ void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Four 8x8 matrices, of which each thread of the warp names one row.
template <bool Transposed = false>
__device__ void load_matrices(uint32_t (&m)[4], const void* row) {
    if constexpr (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
    }
}

// A warp's c[16][8] += a[16][16] b[16][8].
__device__ inline void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace adm::cuda
