// Stands in for cpp/src/cuda/hopper.cuh. One build holds the code of both generations.
#pragma once

#include "cuda/platform.cuh"

namespace adm::cuda {

inline bool on_hopper;

void open_barrier(uint32_t barrier);
void fence_background();
void copy_bulk(uint32_t to, const void* from, uint32_t barrier, int bytes);
void await_phase(uint32_t barrier, uint32_t parity);
void fence_products();
void multiply_async(float (*sums)[4], const uint32_t (&a)[4], uint64_t b, int width);
void commit_products();
void await_products();

template <int Bytes>
void copy_bulk(uint32_t to, const void* from, uint32_t barrier) {
    copy_bulk(to, from, barrier, Bytes);
}

template <int Width>
void multiply_async(float (&sums)[Width / 8][4], const uint32_t (&a)[4], uint64_t b) {
    multiply_async(sums, a, b, Width);
}

template <int Width>
void await_products(float (& /*sums*/)[Width / 8][4]) {
    await_products();
}

}  // namespace adm::cuda
