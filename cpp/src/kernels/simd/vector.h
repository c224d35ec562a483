// The compiler's vector type at this build's width. All intrinsics of the project are here.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

#include <initializer_list>
#include <utility>

#include "kernels/primitives.h"

#define ADM_INLINE [[gnu::always_inline]] inline
#ifndef ADM_UNROLL  // some builds for tests define it as nothing, to compile sooner
#define ADM_UNROLL _Pragma("GCC unroll 36")
#endif

namespace adm::ADM_ISA {

constexpr Index lanes = ADM_LANES;
constexpr Index panel_vectors = ADM_PANEL_VECTORS;
constexpr bool has_integers = ADM_INTEGERS;
constexpr Index panel_width = lanes * panel_vectors;

using Floats = float __attribute__((vector_size(lanes * 4)));
using Ints = int32_t __attribute__((vector_size(lanes * 4)));
using Words = uint32_t __attribute__((vector_size(lanes * 4)));
using Halves = int16_t __attribute__((vector_size(lanes * 4)));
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
    using Shorts = uint16_t __attribute__((vector_size(lanes * 2)));
    return __builtin_convertvector(load_as<Shorts>(from), Words);
}
ADM_INLINE Ints load_i8(const void* from) {
    using Chars = int8_t __attribute__((vector_size(lanes)));
    return __builtin_convertvector(load_as<Chars>(from), Ints);
}
ADM_INLINE Floats load_f16(const void* from) {
    const Words half = load_u16(from);
    // Scaling moves the exponent's bias from 15 to 127, and normalises subnormal numbers too.
    const Floats size = Floats((half & 0x7FFF) << 13) * 0x1p112F;
    const Words not_finite = Words((half & 0x7C00) == 0x7C00) & 0x7F800000;
    return Floats(Words(size) | not_finite | (half & 0x8000) << 16);
}

#endif

// Stores a whole cache line without reading it first. The atomic operation that ends a task
// makes it visible to other threads.
#if ADM_LANES == 16 && defined(__AVX512F__)
constexpr bool has_streaming = true;
ADM_INLINE void stream(float* to, Floats value) { _mm512_stream_ps(to, value); }
#else
constexpr bool has_streaming = false;
ADM_INLINE void stream(float* to, Floats value) { store(to, value); }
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
    sum = Ints(Words(sum) + Words(low(a) * low(b)) + Words((a >> 16) * (b >> 16)));  // it may wrap
#endif
}

// The same, with one word from memory in every lane.
ADM_INLINE void add_product(Ints& sum, Ints a, const float* word) {
#if defined(__AVX512VNNI__) && ADM_LANES == 16
    asm volatile("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(a), "m"(*word));
#else
    add_product(sum, a, load_as<int32_t>(word) - Ints{});
#endif
}

// Gives a sum its register now. GCC would otherwise copy all of them on each round of a loop.
ADM_INLINE void settle([[maybe_unused]] Ints& sum) {
#if defined(__AVX512F__) && ADM_LANES == 16
    asm volatile("" : "+v"(sum));
#endif
}

// sum += (a + b) * (c + d), over both 16-bit halves of each lane.
ADM_INLINE void add_product_of_sums(Ints& sum, Ints a, Ints b, Ints c, Ints d) {
#if defined(__AVX512VNNI__) && ADM_LANES == 16
    Halves first;
    Halves second;
    asm volatile("vpaddw %4, %3, %1; vpaddw %6, %5, %2; vpdpwssd %2, %1, %0"
                 : "+v"(sum), "=&v"(first), "=&v"(second)
                 : "v"(a), "v"(b), "v"(c), "v"(d));
#else
    add_product(sum, Ints(Halves(a) + Halves(b)), Ints(Halves(c) + Halves(d)));
#endif
}

// For a fraction below 1. Integers are rounded.
ADM_INLINE Floats times(Floats value, float fraction) { return value * fraction; }
ADM_INLINE Halves times(Halves value, float fraction) {
    const Halves factor = static_cast<int16_t>(__builtin_roundf(fraction * 0x1p15F)) - Halves{};
#if ADM_LANES == 16 && defined(__AVX512BW__)
    return Halves(_mm512_mulhrs_epi16(__m512i(value), __m512i(factor)));
#elif ADM_LANES == 8 && defined(__AVX2__)
    return Halves(_mm256_mulhrs_epi16(__m256i(value), __m256i(factor)));
#elif defined(__wasm_simd128__)
    return Halves(wasm_i16x8_q15mulr_sat(v128_t(value), v128_t(factor)));
#else
    for (int i = 0; i < 2 * lanes; ++i)
        value[i] = static_cast<int16_t>((value[i] * factor[i] + 0x4000) >> 15);
    return value;
#endif
}

// Rounds both to 16-bit integers, as the halves of one word. The result is no number.
ADM_INLINE Floats as_pairs(Floats low, Floats high, Floats factor) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const auto lower = Words(low * factor + 0x1.8p23F);
    const auto upper = Words(high * factor + 0x1.8p23F);
#if ADM_LANES == 16 && defined(__AVX512BW__)
    const __m512i moved_up = _mm512_set4_epi32(0x0D0C0000, 0x09080000, 0x05040000, 0x01000000);
    return Floats(
        _mm512_mask_shuffle_epi8(__m512i(lower), 0xCCCCCCCCCCCCCCCC, __m512i(upper), moved_up));
#elif ADM_LANES == 8 && defined(__AVX2__)
    return Floats(_mm256_blend_epi16(__m256i(lower), __m256i(upper << 16), 0xAA));
#elif defined(__wasm_simd128__)
    // As a blend, which a browser does in one instruction.
    return Floats(
        wasm_i16x8_shuffle(v128_t(lower), v128_t(upper << 16), 0, 9, 2, 11, 4, 13, 6, 15));
#else
    return Floats((lower & 0xFFFF) | upper << 16);
#endif
}

// Each lane takes the one that `source` names, counting through `first` and on through `second`.
template <typename Vector, typename Source>
ADM_INLINE Vector shuffled(Vector first, Vector second, Source /*source*/) {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) __attribute__((always_inline)) {
#ifdef __clang__
        return __builtin_shufflevector(first, second, Source{}(Lane)...);
#else
        return __builtin_shuffle(first, second, Ints{Source{}(Lane)...});
#endif
    }(std::make_integer_sequence<int, lanes>());
}

// Combines the lanes in pairs, then in fours and so on, and leaves the result in all of them.
template <int Span = 1, typename Vector>
ADM_INLINE Vector across_lanes(Vector value, auto combine) {
    if constexpr (Span == lanes) {
        return value;
    } else {
        const Vector swapped = shuffled(value, value, [](int lane) { return lane ^ Span; });
        return across_lanes<2 * Span>(combine(value, swapped), combine);
    }
}

// The same for several vectors, in the same order and at little more cost. That of values[i] ends
// in lane i.
template <int Span = 1, typename Vector, int Count>
ADM_INLINE Vector across_each(const Vector (&values)[Count], auto combine) {
    if constexpr (Count == 1) {
        return across_lanes<Span>(values[0], combine);
    } else {
        Vector merged[(Count + 1) / 2];
        ADM_UNROLL for (int i = 0; i < Count; i += 2) {
            const Vector even = values[i];
            const Vector odd = values[i + 1 < Count ? i + 1 : i];
            merged[i / 2] = combine(
                shuffled(even, odd,
                         [](int lane) { return lane + ((lane & Span) != 0 ? int{lanes} : 0); }),
                shuffled(even, odd, [](int lane) {
                    return (lane ^ Span) + ((lane & Span) != 0 ? int{lanes} : 0);
                }));
        }
        return across_each<2 * Span>(merged, combine);
    }
}

ADM_INLINE float sum_of_lanes(Floats value) {
    return across_lanes(value, [](Floats a, Floats b) { return a + b; })[0];
}

ADM_INLINE bool any_lane(Ints conditions) {
#if ADM_LANES == 16 && defined(__AVX512F__)
    return _mm512_test_epi32_mask(__m512i(conditions), __m512i(conditions)) != 0;
#else
    return across_lanes(conditions, [](Ints a, Ints b) { return a | b; })[0] != 0;
#endif
}

ADM_INLINE Floats square_root(Floats value) {
#if ADM_LANES == 16 && defined(__AVX512F__)
    return _mm512_maskz_sqrt_ps(all_lanes, value);
#else
    ADM_UNROLL for (int i = 0; i < lanes; ++i) value[i] = __builtin_sqrtf(value[i]);
    return value;
#endif
}

ADM_INLINE Floats magnitude(Floats value) { return Floats(Words(value) & 0x7FFFFFFF); }

// Each keeps a NaN in `value`.
#if ADM_LANES == 16 && defined(__AVX512F__)  // beside a constant, GCC would compare and blend
ADM_INLINE Floats at_least(Floats value, Floats least) {
    return _mm512_maskz_max_ps(all_lanes, least, value);
}
ADM_INLINE Floats at_most(Floats value, Floats most) {
    return _mm512_maskz_min_ps(all_lanes, most, value);
}
#elif ADM_LANES == 8 && defined(__AVX2__)
ADM_INLINE Floats at_least(Floats value, Floats least) { return _mm256_max_ps(least, value); }
ADM_INLINE Floats at_most(Floats value, Floats most) { return _mm256_min_ps(most, value); }
#else
ADM_INLINE Floats at_least(Floats value, Floats least) { return least > value ? least : value; }
ADM_INLINE Floats at_most(Floats value, Floats most) { return most < value ? most : value; }
#endif

ADM_INLINE float largest_lane(Floats value) {
    return across_lanes(value, [](Floats a, Floats b) { return at_least(a, b); })[0];
}

// Keeps exponentials, and products with them, clear of slow subnormals.
ADM_INLINE Floats bounded(Floats x) { return at_most(at_least(x, splat(-60.0F)), splat(60.0F)); }

// e^(Sign x) for |x| <= 60, to about the rounding of x, or if Rough to 1e-4. Several vectors go
// step by step, since each step of one waits for the last.
template <int Sign = 1, bool Rough = false, int Count>
ADM_INLINE void exponentials(Floats (&x)[Count]) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits, here with a float's
    // bias.
    constexpr float rounder = 0x1.8p23F + 127;
    Floats shifted[Count];
    Floats series[Count];
    // x = n ln 2 + r
    ADM_UNROLL for (int i = 0; i < Count; ++i) shifted[i] = x[i] * (Sign * 1.44269504F) + rounder;
    ADM_UNROLL for (int i = 0; i < Count; ++i) x[i] -=
        (shifted[i] - rounder) * (Sign * 0.693147181F);
    // Minimax fits of e^r, for relative error, on |r| <= ln(2) / 2.
    const auto sum = [&](float highest, auto... terms) __attribute__((always_inline)) {
        ADM_UNROLL for (int i = 0; i < Count; ++i) series[i] = splat(highest);
        ADM_UNROLL for (const float term : {terms...}) {
            ADM_UNROLL for (int i = 0; i < Count; ++i) series[i] = series[i] * x[i] + term;
        }
    };
    if constexpr (Rough) {
        sum(Sign * 0.165668572F, 0.50496497F, Sign * 1.00016427F, 0.99992803F);
    } else {
        sum(Sign * 0.00829031453F, 0.0418979294F, Sign * 0.166676362F, 0.499991495F,
            Sign * 0.999999707F, 1.0F);
    }
    ADM_UNROLL for (int i = 0; i < Count; ++i) x[i] = series[i] * Floats(Words(shifted[i]) << 23);
}

ADM_INLINE Floats exponential(Floats x) {
    Floats one[]{bounded(x)};
    exponentials(one);
    return one[0];
}

// To about 1e-4 where that is quicker.
ADM_INLINE Floats rough_quotient(Floats a, Floats b) {
#if ADM_LANES == 16 && defined(__AVX512F__)
    return a * Floats(_mm512_maskz_rcp14_ps(all_lanes, b));
#else
    return a / b;
#endif
}

template <bool Rough = false, int Count>
ADM_INLINE void apply_silu(Floats (&x)[Count]) {
    Floats decay[Count];
    ADM_UNROLL for (int i = 0; i < Count; ++i) decay[i] = bounded(x[i]);
    exponentials<-1, Rough>(decay);
    ADM_UNROLL for (int i = 0; i < Count; ++i) x[i] =
        Rough ? rough_quotient(x[i], 1.0F + decay[i]) : x[i] / (1.0F + decay[i]);
}

ADM_INLINE Floats silu(Floats x) {
    Floats one[]{x};
    apply_silu(one);
    return one[0];
}

ADM_INLINE Floats silu_slope(Floats x) {
    const Floats sigmoid = 1.0F / (1.0F + exponential(-x));
    return sigmoid * (1.0F + x * (1.0F - sigmoid));
}

}  // namespace adm::ADM_ISA
