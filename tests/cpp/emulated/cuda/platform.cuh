// Stands in for cpp/src/cuda/platform.cuh, so that a C++ compiler builds the CUDA kernels and a CPU
// runs them. The instructions follow the PTX manual.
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
    unsigned x, y, z;

    constexpr dim3(unsigned across = 1, unsigned down = 1, unsigned deep = 1)
        : x(across), y(down), z(deep) {}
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

// All that an address in shared memory can reach. A block's own follows the system's kilobyte.
alignas(1024) inline std::byte shared_window[256 << 10];

inline std::byte* shared_memory() { return shared_window + 1024; }

inline uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(static_cast<const std::byte*>(pointer) - shared_window);
}

void __syncthreads();
float2 unpack(uint32_t halves);
uint32_t pack(float low, float high);
float fast_tanh(float x);
float fast_exp2(float x);
float exchange(float value, int mask);
void copy_async(void* to, const void* from, bool present = true);
void commit_copies();
void await_copies(int pending);
void load_matrices(uint32_t (&m)[4], const void* row, bool transposed);
void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

template <int Pending>
void await_copies() {
    await_copies(Pending);
}

template <bool Transposed = false>
void load_matrices(uint32_t (&m)[4], const void* row) {
    load_matrices(m, row, Transposed);
}

}  // namespace adm::cuda
