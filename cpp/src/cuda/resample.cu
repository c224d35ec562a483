// Kernels that move pixels, between sizes or between layouts.
#include "cuda/cells.cuh"

namespace adm::cuda {
namespace {

using WideShare = Share<chunk / octet>;
using NarrowShare = Share<2>;  // planes have few channels, or one pixel

__device__ Octet total_of(const Source& source, int image, int channel) {
    const Source::Part& part = source.parts[0];
    const float2* moments = moments_of(part, image) + channel;
    Octet sum{};
    for (int cell = 0; cell < part.extent.cells(); ++cell, moments += part.extent.pitch())
        sum = each([&](int i) { return sum[i] + moments[i].x; });
    return sum;
}

__global__ void __launch_bounds__(team) resample(const __grid_constant__ Resample job) {
    const auto share = WideShare::of_block(job.target.extent);
    share.write(job.target, shared_memory(), [&] {
        return
            [&, read = reader(job.source, share.cell.image, share.channel())](int, int y, int x) {
                Octet value{};
                if (job.way == Resample::pool) {
                    const Octet a = read(2 * y, 2 * x), b = read(2 * y, 2 * x + 1);
                    const Octet c = read(2 * y + 1, 2 * x), d = read(2 * y + 1, 2 * x + 1);
                    value = each([&](int i) { return a[i] + b[i] + c[i] + d[i]; });
                } else if (job.way == Resample::total) {
                    value = total_of(job.source, share.cell.image, share.channel());
                } else if (job.way == Resample::copy) {
                    value = read(y, x);
                } else if (const int parity = job.way == Resample::to_odd;
                           y % 2 == parity && x % 2 == parity) {
                    value = read(y / 2, x / 2);
                }
                return each([&](int i) { return job.factor * value[i]; });
            };
    });
}

__global__ void __launch_bounds__(team) from_planes(const __grid_constant__ FromPlanes job) {
    const Extent& extent = job.target.extent;
    const auto share = NarrowShare::of_block(extent);
    share.write(job.target, shared_memory(), [&] {
        return [&](int, int y, int x) {
            return each([&](int i) {
                const int channel = share.channel() + i;
                if (channel >= extent.channels) return 0.0F;
                const Index plane = Index{share.cell.image} * extent.channels + channel;
                return job.planes[plane * extent.pixels() + y * extent.width + x];
            });
        };
    });
}

__global__ void __launch_bounds__(team) to_planes(const __grid_constant__ ToPlanes job) {
    const Extent& extent = job.source.extent;
    const auto share = NarrowShare::of_block(extent);
    if (!share.exists()) return;
    const auto read = reader(job.source, share.cell.image, share.channel());
    share.for_pixels([&](int, int, int y, int x) {
        const Octet value = read(y, x);
#pragma unroll
        for (int i = 0; i < octet; ++i) {
            if (share.channel() + i >= extent.channels) break;
            const Index plane = Index{share.cell.image} * extent.channels + share.channel() + i;
            job.planes[plane * extent.pixels() + y * extent.width + x] = value[i];
        }
    });
}

}  // namespace

void enqueue(const Queue& queue, const Resample& arguments) {
    queue.launch(resample, WideShare::grid(arguments.target.extent), arguments);
}

void enqueue(const Queue& queue, const FromPlanes& arguments) {
    queue.launch(from_planes, NarrowShare::grid(arguments.target.extent), arguments);
}

void enqueue(const Queue& queue, const ToPlanes& arguments) {
    queue.launch(to_planes, NarrowShare::grid(arguments.source.extent), arguments);
}

}  // namespace adm::cuda
