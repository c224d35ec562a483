// The instructions of every generation. A copy spoils its destination as it starts, and lands only
// when its own thread awaits it.
#include <algorithm>
#include <vector>

#include "tensor_core.h"

namespace adm::cuda {

using namespace emulated;

namespace {

constexpr size_t row_bytes = 16;

struct Copies {
    struct Copy {
        void* to;
        const void* from;
        int group;
    };

    std::vector<Copy> in_flight;
    int committed;
};

Copies copies_of[max_threads];

struct Exchange {
    float given;
    int mask;
    float taken;

    static void run(const Brought& brought) {
        const Lanes<Exchange> lanes{brought};
        for (int lane = 0; lane < warp_size; ++lane)
            lanes[lane].taken = lanes[lane ^ lanes[lane].mask].given;
    }
};

struct MatrixLoad {
    uint32_t* registers;
    const void* row;

    template <bool Transposed>
    static void run(const Brought& brought) {
        const Lanes<MatrixLoad> lanes{brought};
        uint16_t matrices[4][8][8];
        for (int lane = 0; lane < warp_size; ++lane) {
            std::memcpy(matrices[lane / 8][lane % 8],
                        shared_at(shared_address(lanes[lane].row), row_bytes).data(), row_bytes);
        }
        for (int lane = 0; lane < warp_size; ++lane) {
            const int row = lane / 4;
            const int column = lane % 4 * 2;
            uint32_t* to = lanes[lane].registers;
            for (const auto& m : matrices) {
                const uint32_t low = Transposed ? m[column][row] : m[row][column];
                const uint32_t high = Transposed ? m[column + 1][row] : m[row][column + 1];
                *to++ = low | high << 16;
            }
        }
    }
};

struct Product {
    float* sums;
    const uint32_t* a;
    uint32_t b[2];

    static void run(const Brought& brought) {
        const Lanes<Product> lanes{brought};
        LeftFactor a;
        RightFactor b;
        for (int lane = 0; lane < warp_size; ++lane) {
            std::memcpy(&a[lane], lanes[lane].a, sizeof a[lane]);
            b[lane / 4][lane % 4] = lanes[lane].b[0];
            b[lane / 4][lane % 4 + 4] = lanes[lane].b[1];
        }
        TensorCore(a).multiply(b, [&](int lane) { return lanes[lane].sums; });
    }
};

}  // namespace

void copies::begin_block() {
    for (Copies& own : std::span(copies_of, blockDim.x)) {
        own.in_flight.clear();
        own.committed = 0;
    }
}

void copies::end_block() {
    for (const Copies& own : std::span(copies_of, blockDim.x))
        require(own.in_flight.empty(), "a block ended with a copy in flight");
}

float2 unpack(uint32_t halves) {
#ifdef __F16C__
    const __m128 pair = _mm_cvtph_ps(_mm_cvtsi32_si128(static_cast<int>(halves)));
    return {pair[0], pair[1]};
#else
    return {ggml_fp16_to_fp32(halves & 0xFFFF), ggml_fp16_to_fp32(halves >> 16)};
#endif
}

uint32_t pack(float low, float high) {
#ifdef __F16C__
    return _mm_cvtsi128_si32(_mm_cvtps_ph(__m128{low, high}, _MM_FROUND_TO_NEAREST_INT));
#else
    return ggml_fp32_to_fp16(low) | uint32_t{ggml_fp32_to_fp16(high)} << 16;
#endif
}

// PTX promises only the precision of an f16.
float fast_tanh(float x) { return unpack(pack(1 - 2 / (std::exp(2 * x) + 1), 0)).x; }
float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

void copy_async(void* to, const void* from, bool present) {
    static constexpr uint4 zeros{};
    require(reinterpret_cast<uintptr_t>(from) % row_bytes == 0, "a copy's source is misaligned");
    poison(shared_at(shared_address(to), row_bytes));
    Copies& own = copies_of[threadIdx.x];
    own.in_flight.push_back({to, present ? from : &zeros, own.committed});
}

void commit_copies() { ++copies_of[threadIdx.x].committed; }

void await_copies(int pending) {
    auto& [in_flight, committed] = copies_of[threadIdx.x];
    auto copy = in_flight.begin();
    for (; copy != in_flight.end() && copy->group < committed - pending; ++copy)
        std::memcpy(copy->to, copy->from, row_bytes);
    in_flight.erase(in_flight.begin(), copy);
}

float exchange(float value, int mask) {
    Exchange own{value, mask};
    meet(Exchange::run, &own);
    return own.taken;
}

void load_matrices(uint32_t (&m)[4], const void* row, bool transposed) {
    MatrixLoad own{m, row};
    meet(transposed ? MatrixLoad::run<true> : MatrixLoad::run<false>, &own);
}

void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    Product own{c, a, {b0, b1}};
    meet(Product::run, &own);
}

}  // namespace adm::cuda
