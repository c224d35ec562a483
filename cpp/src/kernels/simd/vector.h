// The compiler's vector type at this build's width. All intrinsics of the project are here.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

#include <utility>

#include "kernels/primitives.h"

#define ADM_INLINE [[gnu::always_inline]] inline
#define ADM_UNROLL _Pragma("GCC unroll 36")

namespace adm::ADM_ISA {

constexpr Index lanes = ADM_LANES;
constexpr Index panel_vectors = ADM_PANEL_VECTORS;
constexpr bool has_integers = ADM_INTEGERS;
constexpr Index panel_width = lanes * panel_vectors;

using Floats = float __attribute__((vector_size(lanes * 4)));
using Ints = int32_t __attribute__((vector_size(lanes * 4)));
using Words = uint32_t __attribute__((vector_size(lanes * 4)));
using UnalignedFloats [[gnu::aligned(4)]] = Floats;

template <typename Value>
ADM_INLINE Value load_as(const void* from) {
    Value value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

ADM_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }
ADM_INLINE Floats splat(float value) { return value - Floats{}; }
ADM_INLINE Floats load(const float* from) {
    return *reinterpret_cast<const UnalignedFloats*>(from);
}
ADM_INLINE void store(float* to, Floats value) { *reinterpret_cast<UnalignedFloats*>(to) = value; }

#if ADM_LANES == 16 && defined(__AVX512F__)

// The masked forms, with every lane on, are the same instructions without GCC 12's false warnings.
constexpr __mmask16 all_lanes = 0xFFFF;
ADM_INLINE Floats load_f16(const void* from) {
    return _mm512_maskz_cvtph_ps(all_lanes, load_as<__m256i>(from));
}
ADM_INLINE Words load_u16(const void* from) {
    return Words(_mm512_maskz_cvtepu16_epi32(all_lanes, load_as<__m256i>(from)));
}
ADM_INLINE Ints load_i8(const void* from) {
    return Ints(_mm512_maskz_cvtepi8_epi32(all_lanes, load_as<__m128i>(from)));
}

#elif ADM_LANES == 8 && defined(__AVX2__)

ADM_INLINE Floats load_f16(const void* from) { return _mm256_cvtph_ps(load_as<__m128i>(from)); }
ADM_INLINE Words load_u16(const void* from) {
    return Words(_mm256_cvtepu16_epi32(load_as<__m128i>(from)));
}
ADM_INLINE Ints load_i8(const void* from) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
}

#elif ADM_LANES == 4 && defined(__aarch64__)

ADM_INLINE Floats load_f16(const void* from) { return vcvt_f32_f16(load_as<float16x4_t>(from)); }
ADM_INLINE Words load_u16(const void* from) { return vmovl_u16(load_as<uint16x4_t>(from)); }
ADM_INLINE Ints load_i8(const void* from) {
    const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(load_as<uint32_t>(from)));
    return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}

#elif defined(__wasm_simd128__)

ADM_INLINE Words load_u16(const void* from) { return Words(wasm_u32x4_load16x4(from)); }
ADM_INLINE Ints load_i8(const void* from) {
    return wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(from)));
}
// The first factor moves the exponent's bias. The others overflow just what was not finite.
ADM_INLINE Floats load_f16(const void* from) {
    const Words bits = Words(wasm_i32x4_load16x4(from)) << 13 & 0x8FFFE000;
    return Floats(bits) * 0x1p112F * 0x1p112F * 0x1p-112F;
}

#else

ADM_INLINE Words load_u16(const void* from) {
    using Halves = uint16_t __attribute__((vector_size(lanes * 2)));
    return __builtin_convertvector(load_as<Halves>(from), Words);
}
ADM_INLINE Ints load_i8(const void* from) {
    using Bytes = int8_t __attribute__((vector_size(lanes)));
    return __builtin_convertvector(load_as<Bytes>(from), Ints);
}
ADM_INLINE Floats load_f16(const void* from) {
    const Words half = load_u16(from);
    // Scaling moves the exponent's bias from 15 to 127, and normalises subnormal numbers too.
    const Floats size = Floats((half & 0x7FFF) << 13) * 0x1p112F;
    const Words not_finite = Words((half & 0x7C00) == 0x7C00) & 0x7F800000;
    return Floats(Words(size) | not_finite | (half & 0x8000) << 16);
}

#endif

// sum += a * b. Left to itself, GCC moves a product's sums between registers and spills some.
ADM_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if defined(__FMA__) && (ADM_LANES == 8 || defined(__AVX512F__))
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    sum += a * b;
#endif
}

// sum += a * b, over both 16-bit halves of each lane.
ADM_INLINE void add_product(Ints& sum, Ints a, Ints b) {
#if defined(__AVX512VNNI__) && ADM_LANES == 16
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__AVXVNNI__) && ADM_LANES == 8
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#elif defined(__AVX2__) && ADM_LANES == 8
    Ints product;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+x"(sum), "=&x"(product)
                 : "x"(a), "x"(b));
#elif defined(__wasm_simd128__)
    sum += wasm_i32x4_dot_i16x8(a, b);
#else
    const auto low = [](Ints pairs) { return Ints(Words(pairs) << 16) >> 16; };
    sum += low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

// Rounds both to 16-bit integers, as the halves of one word. The result is no number.
ADM_INLINE Floats as_pairs(Floats low, Floats high, Floats factor) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const auto lower = Words(low * factor + 0x1.8p23F);
    const Words upper = Words(high * factor + 0x1.8p23F) << 16;
#if ADM_LANES == 16 && defined(__AVX512F__)
    constexpr int a_and_b_or_c = 0xEA;
    return Floats(_mm512_ternarylogic_epi32(__m512i(lower), _mm512_set1_epi32(0xFFFF),
                                            __m512i(upper), a_and_b_or_c));
#elif ADM_LANES == 8 && defined(__AVX2__)
    return Floats(_mm256_blend_epi16(__m256i(lower), __m256i(upper), 0xAA));
#elif defined(__wasm_simd128__)
    return Floats(wasm_i16x8_shuffle(v128_t(lower), v128_t(upper), 0, 9, 2, 11, 4, 13, 6, 15));
#else
    return Floats((lower & 0xFFFF) | upper);
#endif
}

// Combines the lanes by halves, and leaves the result in all of them.
template <int Span = lanes / 2>
ADM_INLINE Floats across_lanes(Floats value, auto combine) {
    const Floats swapped = [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
        return Floats{value[Lane ^ Span]...};
    }(std::make_integer_sequence<int, lanes>());
    if constexpr (Span == 1)
        return combine(value, swapped);
    else
        return across_lanes<Span / 2>(combine(value, swapped), combine);
}

ADM_INLINE float sum_of_lanes(Floats value) {
    return across_lanes(value, [](Floats a, Floats b) { return a + b; })[0];
}

ADM_INLINE Floats magnitude(Floats value) { return Floats(Words(value) & 0x7FFFFFFF); }

// Each keeps a NaN in `value`.
ADM_INLINE Floats at_least(Floats value, Floats least) { return least > value ? least : value; }
ADM_INLINE Floats at_most(Floats value, Floats most) { return most < value ? most : value; }

ADM_INLINE float largest_lane(Floats value) {
    return across_lanes(value, [](Floats a, Floats b) { return at_least(a, b); })[0];
}

// e^x to about 2 ulp, for |x| <= 60. Several vectors go step by step, since each step of one waits
// for the last.
template <int Count>
ADM_INLINE void exponentials(Floats (&x)[Count]) {
    Floats shifted[Count];
    Floats series[Count];
    // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer and leaves n in the low bits.
    ADM_UNROLL for (int i = 0; i < Count; ++i) shifted[i] = x[i] * 1.44269504F + 0x1.8p23F;
    ADM_UNROLL for (int i = 0; i < Count; ++i) {
        const Floats n = shifted[i] - 0x1.8p23F;
        x[i] = (x[i] - n * 0x1.62e4p-1F) - n * 1.42860682e-6F;
    }
    // A minimax fit of e^r, for relative error, on |r| <= ln(2) / 2.
    constexpr float terms[]{0.166676362F, 0.499991495F, 0.999999707F, 1.0F};
    ADM_UNROLL for (int i = 0; i < Count; ++i) series[i] = x[i] * 0.00829031453F + 0.0418979294F;
    ADM_UNROLL for (const float term : terms) {
        ADM_UNROLL for (int i = 0; i < Count; ++i) series[i] = series[i] * x[i] + term;
    }
    ADM_UNROLL for (int i = 0; i < Count; ++i) x[i] =
        series[i] * Floats((Words(shifted[i]) << 23) + 0x3F800000);
}

// The clamp keeps results, and products with them, clear of slow subnormals.
ADM_INLINE Floats exponential(Floats x) {
    Floats one[]{at_most(at_least(x, splat(-60.0F)), splat(60.0F))};
    exponentials(one);
    return one[0];
}

ADM_INLINE Floats silu(Floats x) { return x / (1.0F + exponential(-x)); }

ADM_INLINE Floats silu_slope(Floats x) {
    const Floats sigmoid = 1.0F / (1.0F + exponential(-x));
    return sigmoid * (1.0F + x * (1.0F - sigmoid));
}

}  // namespace adm::ADM_ISA
