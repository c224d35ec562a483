// Reading a Source and writing a Target, a cell at a time. Every sum runs in one fixed order.
#pragma once

#include "cuda/kernels.cuh"

namespace adm::cuda {

constexpr int team = 128;  // the threads that share a cell

using Octet = std::array<float, octet>;

__device__ inline Octet widen(uint4 halves) {
    const float2 a = unpack(halves.x), b = unpack(halves.y);
    const float2 c = unpack(halves.z), d = unpack(halves.w);
    return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
}

__device__ inline uint4 narrow(const Octet& v) {
    return {pack(v[0], v[1]), pack(v[2], v[3]), pack(v[4], v[5]), pack(v[6], v[7])};
}

__device__ inline Octet load_floats(const float* from) {
    const float4 a = reinterpret_cast<const float4*>(from)[0];
    const float4 b = reinterpret_cast<const float4*>(from)[1];
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
}

template <typename Function>
__device__ Octet each(Function function) {
    Octet result;
#pragma unroll
    for (int i = 0; i < octet; ++i) result[i] = function(i);
    return result;
}

// [cell][pitch] of one image.
__device__ inline const float2* moments_of(const Source::Part& part, int image) {
    return reinterpret_cast<const float2*>(part.data + part.extent.halves()) +
           Index{image} * part.extent.cells() * part.extent.pitch();
}

__device__ inline Octet term_of(const Source& source, Term term, int image, int channel) {
    return load_floats(source.terms + (Index{image} * term_count + term) * source.extent.channels +
                       channel);
}

// Where one octet of one image's channels is stored.
class Stored {
public:
    __device__ Stored(const Source& source, int image, int channel)
        : enlargement_(source.enlargement), width_(source.parts[0].extent.width) {
        const int border = source.parts[0].extent.pitch();
        const bool second = channel >= border;
        pitch_ = second ? source.parts[1].extent.pitch() : border;
        first_ = (second ? source.parts[1].data : source.parts[0].data) +
                 Index{image} * source.parts[0].extent.pixels() * pitch_ +
                 (second ? channel - border : channel);
    }

    __device__ const uint4* at(int y, int x) const {
        const int pixel = (y >> enlargement_) * width_ + (x >> enlargement_);
        return reinterpret_cast<const uint4*>(first_ + Index{pixel} * pitch_);
    }

private:
    const Half* first_;
    int pitch_;
    int enlargement_;
    int width_;
};

// What a source still owes on one octet of one image's channels.
class Activation {
public:
    __device__ Activation(const Source& source, int image, int channel) {
        const bool normed = source.terms != nullptr;
        scale_ = normed ? term_of(source, scale, image, channel) : each([](int) { return 1.0F; });
        shift_ = normed ? term_of(source, shift, image, channel) : Octet{};
    }

    __device__ Octet operator()(uint4 halves, bool silu) const {
        const Octet x = widen(halves);
        const Octet y = each([&](int i) { return x[i] * scale_[i] + shift_[i]; });
        if (!silu) return y;
        return each([&](int i) {
            const float half = 0.5F * y[i];
            return half * fast_tanh(half) + half;
        });
    }

private:
    Octet scale_;
    Octet shift_;
};

__device__ inline auto reader(const Source& source, int image, int channel) {
    return [stored = Stored(source, image, channel), activate = Activation(source, image, channel),
            silu = source.silu](int y, int x) { return activate(*stored.at(y, x), silu); };
}

struct Cell {
    int index;  // in the batch; it may lie past the end
    int image;
    int top;
    int left;

    __device__ Cell(const Extent& extent, int number)
        : index(number),
          image(number / extent.cells()),
          top(number % extent.cells() / extent.cells_across() * cell_side),
          left(number % extent.cells_across() * cell_side) {}
};

// One thread's share of `Octets` octets of a cell: one of them, in every so many pixels.
template <int Octets>
struct Share {
    static constexpr int rows = team / Octets;
    static constexpr int turns = pieces(cell_pixels, rows);
    static constexpr int scratch_bytes = team * octet * sizeof(float2);

    Extent extent;
    Cell cell;
    int first_channel;
    int thread = static_cast<int>(threadIdx.x % team);

    // For a kernel that has a block for each cell and each run of octets.
    static Grid grid(const Extent& extent) {
        return {dim3(extent.batch * extent.cells(), pieces(extent.channels, Octets * octet)), team,
                scratch_bytes};
    }
    __device__ static Share of_block(const Extent& extent) {
        return {extent, Cell(extent, blockIdx.x), static_cast<int>(blockIdx.y) * Octets * octet};
    }

    __device__ int channel() const { return first_channel + thread % Octets * octet; }
    __device__ bool exists() const {
        return thread < rows * Octets && cell.image < extent.batch && channel() < extent.channels;
    }

    // Calls `visit(turn, pixel of the cell, y, x)` for the pixels that lie in the image.
    template <typename Visit>
    __device__ void for_pixels(Visit visit) const {
#pragma unroll
        for (int turn = 0; turn < turns; ++turn) {
            const int pixel = turn * rows + thread / Octets;
            const int y = cell.top + pixel / cell_side;
            const int x = cell.left + pixel % cell_side;
            if (pixel < cell_pixels && y < extent.height && x < extent.width)
                visit(turn, pixel, y, x);
        }
    }

    // Adds up two quantities over the team, into [batch][cell][pitch][2]. The whole block calls it.
    __device__ void store_sums(const Octet& a, const Octet& b, float* sums,
                               std::byte* scratch) const {
        auto* pairs = reinterpret_cast<float4*>(scratch);  // [pair of channels][thread]
#pragma unroll
        for (int i = 0; i < octet; i += 2)
            pairs[i / 2 * team + thread] = {a[i], b[i], a[i + 1], b[i + 1]};
        __syncthreads();
        const int pair = thread / Octets;
        if (pair >= octet / 2 || !exists()) return;
        float4 sum{};
#pragma unroll 16
        for (int row = 0; row < rows; ++row) {
            const float4 part = pairs[pair * team + row * Octets + thread % Octets];
            sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
        }
        const Index at = Index{cell.index} * extent.pitch() + channel() + 2 * pair;
        *reinterpret_cast<float4*>(sums + 2 * at) = sum;
    }

    // Writes `prepare()(pixel of the cell, y, x)`. The whole block calls it.
    template <typename Prepare>
    __device__ void write(const Target& target, std::byte* scratch, Prepare prepare) const {
        Octet sum{};
        Octet squares{};
        if (exists()) {
            uint4 addends[turns]{};  // all at once, since no load may pass a store
            if (target.addend.parts[0].data != nullptr) {
                const Stored stored(target.addend, cell.image, channel());
                for_pixels([&](int turn, int, int y, int x) { addends[turn] = *stored.at(y, x); });
            }
            const Octet bias = each([&](int i) {
                const bool has_bias = target.bias != nullptr && channel() + i < extent.channels;
                return has_bias ? target.bias[channel() + i] : 0.0F;
            });
            const auto value_at = prepare();
            Half* first =
                target.data + Index{cell.image} * extent.pixels() * extent.pitch() + channel();
            for_pixels([&](int turn, int pixel, int y, int x) {
                const Octet value = value_at(pixel, y, x);
                const Octet addend = widen(addends[turn]);
                const uint4 halves =
                    narrow(each([&](int i) { return value[i] + bias[i] + addend[i]; }));
                *reinterpret_cast<uint4*>(first + Index{y * extent.width + x} * extent.pitch()) =
                    halves;
                const Octet rounded = widen(halves);
                sum = each([&](int i) { return sum[i] + rounded[i]; });
                squares = each([&](int i) { return squares[i] + rounded[i] * rounded[i]; });
            });
        }
        store_sums(sum, squares, reinterpret_cast<float*>(target.data + extent.halves()), scratch);
    }
};

}  // namespace adm::cuda
