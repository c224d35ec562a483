// Stands in for cpp/src/cuda/platform.cuh, so that a C++ compiler builds the CUDA kernels and a CPU
// runs them. The instructions follow the PTX manual. Hopper's own are not emulated.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

namespace adm::cuda {

struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct dim3 {
    unsigned x = 1, y = 1, z = 1;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

struct Grid {
    dim3 blocks;
    int threads;
    int shared_bytes = 0;
};

void run_grid(const Grid& grid, const std::function<void()>& kernel);

struct Queue {
    template <typename Arguments>
    void launch(void (*kernel)(Arguments), const Grid& grid, const Arguments& arguments) const {
        run_grid(grid, [&] { kernel(arguments); });
    }
};

void __syncthreads();
std::byte* shared_memory();
uint32_t shared_address(const void* pointer);  // only Hopper's code calls it
float2 unpack(uint32_t halves);
uint32_t pack(float low, float high);
inline float fast_tanh(float x) { return std::tanh(x); }
inline float fast_exp2(float x) { return std::exp2(x); }
float exchange(float value, int mask);
void copy_async(void* to, const void* from, bool present = true);
void commit_copies();
void land_copies(size_t pending);
void load_matrices(uint32_t (&m)[4], const void* row, bool transposed);
void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

template <int Pending>
void await_copies() {
    land_copies(Pending);
}

template <bool Transposed = false>
void load_matrices(uint32_t (&m)[4], const void* row) {
    load_matrices(m, row, Transposed);
}

}  // namespace adm::cuda
