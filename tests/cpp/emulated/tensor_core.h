// The arithmetic of mma and wgmma, which spread A and the sums over a warp in the same way.
#pragma once

#ifdef __F16C__
#include <immintrin.h>
#else
#include <ggml.h>
#endif

#include "machine.h"

namespace adm::cuda::emulated {

// In f16, two depths to a word.
using LeftFactor = std::array<std::array<uint32_t, 4>, warp_size>;  // [lane][register]
using RightFactor = std::array<std::array<uint32_t, 8>, 8>;         // [column][pair of depths]

class TensorCore {
public:
    explicit TensorCore(const LeftFactor& a) {
        for (int lane = 0; lane < warp_size; ++lane) widen(a[lane].data(), a_[lane]);
    }

    // Adds a[16][16] b[16][8] to the four sums at `sums_of(lane)`.
    template <typename SumsOf>
    void multiply(const RightFactor& b, SumsOf sums_of) const {
        Row by_column[16];
        for (int column = 0; column < 8; ++column) {
            widen(&b[column][0], by_column[column]);
            widen(&b[column][4], by_column[8 + column]);
        }
        Row by_depth[16];
        transpose(by_column, by_depth);
        transpose(by_column + 8, by_depth + 8);
        for (int row = 0; row < 8; ++row) {
            Row upper{};
            Row lower{};  // eight rows below
#pragma GCC unroll 16
            for (int depth = 0; depth < 16; ++depth) {
                const auto* own = reinterpret_cast<const float*>(&a_[4 * row + depth % 8 / 2]);
                upper += own[depth / 8 * 4 + depth % 2] * by_depth[depth];
                lower += own[depth / 8 * 4 + depth % 2 + 2] * by_depth[depth];
            }
#pragma GCC unroll 4
            for (int i = 0; i < 4; ++i) {
                *reinterpret_cast<Sums*>(sums_of(4 * row + i)) +=
                    Sums{upper[2 * i], upper[2 * i + 1], lower[2 * i], lower[2 * i + 1]};
            }
        }
    }

private:
    using Row = float __attribute__((vector_size(32)));
    using Sums = float __attribute__((vector_size(16), aligned(4)));

    static void widen(const uint32_t* pairs, Row& to) {
#ifdef __F16C__
        to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(pairs)));
#else
        ggml_fp16_to_fp32_row(reinterpret_cast<const uint16_t*>(pairs),
                              reinterpret_cast<float*>(&to), 8);
#endif
    }

    static void transpose(const Row* __restrict from, Row* __restrict to) {
        for (int i = 0; i < 8; ++i) {
            for (int j = 0; j < 8; ++j)
                reinterpret_cast<float*>(to)[8 * i + j] =
                    reinterpret_cast<const float*>(from)[8 * j + i];
        }
    }

    Row a_[warp_size];
};

}  // namespace adm::cuda::emulated
