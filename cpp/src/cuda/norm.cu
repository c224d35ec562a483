// Group norm's terms, from the moments that come with each image, and its gradient.
#include <algorithm>

#include "cuda/cells.cuh"

namespace adm::cuda {
namespace {

constexpr int max_group_threads = 1024;

// One group of one image, which a block takes.
struct Group {
    Extent extent;
    int image = static_cast<int>(blockIdx.x);
    int channels = extent.channels / static_cast<int>(gridDim.y);
    int first = static_cast<int>(blockIdx.y) * channels;

    static Grid grid(const Extent& extent, int groups) {
        const int sums = extent.cells() * extent.channels / groups;
        return {dim3(extent.batch, groups), std::min(pieces(sums, 4 * 32) * 32, max_group_threads),
                max_group_threads / 32 * sizeof(float2)};
    }

    // Gives every thread the means of two quantities, from `sums_of(cell, channel)`.
    template <typename SumsOf>
    __device__ float2 means(SumsOf sums_of) const {
        const auto add = [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; };
        const auto over_warp = [&](float2 sum) {
            for (int mask = 16; mask > 0; mask /= 2)
                sum = add(sum, {exchange(sum.x, mask), exchange(sum.y, mask)});
            return sum;
        };
        constexpr int at_once = 4;  // loads that a thread has in flight
        const int count = extent.cells() * channels;
        float2 sum{};
        for (int start = threadIdx.x; start < count; start += at_once * blockDim.x) {
            float2 parts[at_once]{};
#pragma unroll
            for (int turn = 0; turn < at_once; ++turn) {
                const int i = start + turn * blockDim.x;
                if (i < count) parts[turn] = sums_of(i / channels, first + i % channels);
            }
            for (const float2& part : parts) sum = add(sum, part);
        }
        sum = over_warp(sum);
        if (blockDim.x > 32) {
            auto* warps = reinterpret_cast<float2*>(shared_memory());
            if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
            __syncthreads();
            sum =
                over_warp(threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : float2{});
        }
        const float values = static_cast<float>(extent.pixels()) * static_cast<float>(channels);
        return {sum.x / values, sum.y / values};
    }
};

__global__ void __launch_bounds__(max_group_threads)
    norm_terms(const __grid_constant__ NormTerms job) {
    const Group group{job.source.extent};
    const int channels = group.extent.channels;
    const auto gain_and_bias = [&](int channel) {
        float2 own{job.gain[channel], job.bias[channel]};
        if (job.modulation == nullptr) return own;
        const Half* modulation = job.modulation + Index{group.image} * 2 * channels + channel;
        const float factor = 1 + unpack(modulation[0]).x;
        return float2{factor * own.x, factor * own.y + unpack(modulation[channels]).x};
    };
    // Early, so that these loads and those of the moments wait for memory together.
    const float2 first_own = gain_and_bias(group.first + threadIdx.x % group.channels);
    const float2 means = group.means([&](int cell, int channel) {
        const int border = job.source.parts[0].extent.channels;
        const Source::Part& part = job.source.parts[channel < border ? 0 : 1];
        return moments_of(part, group.image)[Index{cell} * part.extent.pitch() +
                                             (channel < border ? channel : channel - border)];
    });
    // The difference loses less in f32 than the values did on becoming f16.
    const float variance = fmaxf(means.y - means.x * means.x, 0);
    const float inverse = 1 / sqrtf(variance + job.epsilon);
    for (unsigned i = threadIdx.x; i < static_cast<unsigned>(group.channels); i += blockDim.x) {
        const float2 own = i == threadIdx.x ? first_own : gain_and_bias(group.first + i);
        float* terms = job.terms + Index{group.image} * term_count * channels + group.first + i;
        terms[scale * channels] = own.x * inverse;
        terms[shift * channels] = own.y - own.x * inverse * means.x;
        terms[mean * channels] = means.x;
        terms[inverse_deviation * channels] = inverse;
    }
}

using GradientShare = Share<chunk / octet>;

struct Local {
    Octet v;
    Octet n;
};

__device__ auto local_reader(const NormGradient& of, int image, int channel) {
    const auto term = [&](Term which) { return term_of(of.input, which, image, channel); };
    return
        [gradient = Stored(of.gradient, image, channel), input = Stored(of.input, image, channel),
         silu = of.input.silu, scales = term(scale), shifts = term(shift), means = term(mean),
         inverses = term(inverse_deviation)](int y, int x) {
            const Octet g = widen(*gradient.at(y, x));
            const Octet in = widen(*input.at(y, x));
            const auto slope = [&](int i) {
                if (!silu) return scales[i];
                const float z = in[i] * scales[i] + shifts[i];
                const float sigmoid = 0.5F * fast_tanh(0.5F * z) + 0.5F;
                return scales[i] * sigmoid * (1 + z * (1 - sigmoid));
            };
            return Local{each([&](int i) { return g[i] * slope(i); }),
                         each([&](int i) { return (in[i] - means[i]) * inverses[i]; })};
        };
}

__global__ void __launch_bounds__(team) norm_sums(const __grid_constant__ NormSums job) {
    const auto share = GradientShare::of_block(job.of.input.extent);
    Octet plain{};
    Octet weighted{};
    if (share.exists()) {
        const auto read = local_reader(job.of, share.cell.image, share.channel());
        share.for_pixels([&](int, int, int y, int x) {
            const Local local = read(y, x);
            plain = each([&](int i) { return plain[i] + local.v[i]; });
            weighted = each([&](int i) { return weighted[i] + local.v[i] * local.n[i]; });
        });
    }
    share.store_sums(plain, weighted, job.sums, shared_memory());
}

__global__ void __launch_bounds__(max_group_threads)
    norm_means(const __grid_constant__ NormMeans job) {
    const Group group{job.extent};
    const int channels = job.extent.channels;
    const float2 means = group.means([&](int cell, int channel) {
        const Index index = Index{group.image} * job.extent.cells() + cell;
        return reinterpret_cast<const float2*>(job.sums)[index * channels + channel];
    });
    for (int i = threadIdx.x; i < group.channels; i += blockDim.x) {
        float* own = job.means + Index{group.image} * 2 * channels + group.first + i;
        own[0] = means.x;
        own[channels] = means.y;
    }
}

__global__ void __launch_bounds__(team) norm_backward(const __grid_constant__ NormBackward job) {
    const auto share = GradientShare::of_block(job.target.extent);
    const int channels = job.target.extent.channels;
    share.write(job.target, shared_memory(), [&] {
        const float* means = job.means + Index{share.cell.image} * 2 * channels + share.channel();
        return [read = local_reader(job.of, share.cell.image, share.channel()),
                plain = load_floats(means),
                weighted = load_floats(means + channels)](int, int y, int x) {
            const Local local = read(y, x);
            return each([&](int i) { return local.v[i] - plain[i] - local.n[i] * weighted[i]; });
        };
    });
}

}  // namespace

void enqueue(const Queue& queue, const NormTerms& arguments) {
    queue.launch(norm_terms, Group::grid(arguments.source.extent, arguments.groups), arguments);
}

void enqueue(const Queue& queue, const NormSums& arguments) {
    queue.launch(norm_sums, GradientShare::grid(arguments.of.input.extent), arguments);
}

void enqueue(const Queue& queue, const NormMeans& arguments) {
    queue.launch(norm_means, Group::grid(arguments.extent, arguments.groups), arguments);
}

void enqueue(const Queue& queue, const NormBackward& arguments) {
    queue.launch(norm_backward, GradientShare::grid(arguments.target.extent), arguments);
}

}  // namespace adm::cuda
