// Every convolution and linear layer, as a product of pixels and weights. A block has two teams,
// each with a cell of its own, which share one tile of the weights.
#include <algorithm>

#include "cuda/cells.cuh"
#include "cuda/weight_ring.cuh"

namespace adm::cuda {
namespace {

// A team's patches on their way through shared memory. Each thread activates what it copied there,
// so a norm and SiLU cost no pass over the image. A row's key is its column in the patch.
template <bool Halo>
struct PatchRing {
    static constexpr int side = Halo ? cell_side + 2 : cell_side;
    static constexpr int steps = Halo ? 9 : 1;  // that a patch serves
    static constexpr int stages = Halo ? 2 : ring_stages;
    static constexpr int patch_bytes = side * side * row_bytes;
    static constexpr int bytes = stages * patch_bytes;
    static constexpr int turns = Halo ? 7 : 4;  // of 16 pixels

    const Convolution& conv;
    Cell cell;
    int start;  // in shared memory
    int first;  // the block's patches count from this one of the layer's
    int count;

    struct Piece {
        uint4* slot;  // null past the patch's last pixel
        int y;
        int x;
        bool present;  // or it is padding
    };

    __device__ bool goes_by_taps() const { return !Halo && conv.size == 3; }
    __device__ int offset(int patch) const {
        return start + static_cast<unsigned>(patch) % stages * patch_bytes;
    }
    __device__ int channel(int patch) const {
        const int index = goes_by_taps() ? (first + patch) / 9 : first + patch;
        return index * chunk + static_cast<int>(threadIdx.x % (chunk / octet)) * octet;
    }
    __device__ bool exists(int patch) const {
        return patch < count && cell.image < conv.source.extent.batch &&
               channel(patch) < conv.source.extent.channels;
    }

    // The first turns take two rows of a cell's width, and the last two the halo's further columns.
    __device__ Piece piece(int patch, int turn) const {
        const unsigned own = threadIdx.x % team / (chunk / octet);
        const int row = turn < 5 ? 2 * turn + own / cell_side : 8 * (turn - 5) + own / 2;
        const int column = turn < 5 ? own % cell_side : cell_side + own % 2;
        if (row >= side) return {};
        const int tap = goes_by_taps() ? (first + patch) % 9 : 0;
        const int stride = Halo ? 1 : conv.stride;
        const int y = (cell.top + row) * stride + tap / 3 - conv.padding;
        const int x = (cell.left + column) * stride + tap % 3 - conv.padding;
        const auto within = [](unsigned value, unsigned limit) { return value < limit; };
        const bool inside =
            within(y, conv.source.extent.height) & within(x, conv.source.extent.width);
        std::byte* slot = shared_memory() + offset(patch) + (row * side + column) * row_bytes +
                          place(threadIdx.x % (chunk / octet), column);
        return {reinterpret_cast<uint4*>(slot), y, x, inside && exists(patch)};
    }

    __device__ void request(int patch) const {
        if (patch >= count) return;
        const Stored stored(conv.source, cell.image, channel(patch));
#pragma unroll
        for (int turn = 0; turn < turns; ++turn) {
            const auto [slot, y, x, present] = piece(patch, turn);
            if (turn < 6 || slot != nullptr) copy_async(slot, stored.at(y, x), present);
        }
    }

    __device__ Activation activation(int patch) const {
        return {conv.source, exists(patch) ? cell.image : 0, exists(patch) ? channel(patch) : 0};
    }

    __device__ void activate(const Activation& activation, int patch, int turn) const {
        if (conv.source.terms == nullptr && !conv.source.silu) return;
        const Piece own = piece(patch, turn);
        if (own.present) *own.slot = narrow(activation(*own.slot, conv.source.silu));
    }

    __device__ void load(Fragments& a, int patch, int step) const {
        const int y = fragment_row() / cell_side + step / 3;
        const int x = fragment_row() % cell_side + step % 3;
        load_fragments(a, offset(patch) + (y * side + x) * row_bytes, x);
    }
};

// Copies run two steps ahead. A patch with a halo is activated a turn at a time, while the tensor
// cores work on the one before it.
template <int Width, bool Halo>
__device__ void accumulate(Sums<Width>& sums, const WeightRing<Width>& weights,
                           const PatchRing<Halo>& patches) {
    using Patches = PatchRing<Halo>;
    constexpr int ahead = ring_stages - 1;
    static_assert(!Halo || ahead + Patches::turns == Patches::steps);
    for (int step = 0; step < ahead; ++step) weights.request(step, step);
    for (int patch = 0; patch < ahead; ++patch) {
        if (patch < Patches::stages - 1) patches.request(patch);
        commit_copies();
    }
    Activation activation = patches.activation(0);
    for (int patch = 0; patch < patches.count; ++patch) {
#pragma unroll
        for (int tap = 0; tap < Patches::steps; ++tap) {
            const int step = patch * Patches::steps + tap;
            const int stage = static_cast<unsigned>(Halo ? tap : step) % ring_stages;
            await_copies<ahead - 1>();
            if (tap == 0 && (!Halo || patch == 0)) {
#pragma unroll
                for (int turn = 0; turn < Patches::turns; ++turn)
                    patches.activate(activation, patch, turn);
            }
            __syncthreads();
            Fragments a;
            patches.load(a, patch, tap);
            weights.start_product(sums, a, step, stage);
            weights.request(step + ahead, stage == 0 ? ahead : stage - 1);
            if (tap == 0) {
                patches.request(patch + Patches::stages - 1);
                activation = patches.activation(patch + 1);
            }
            commit_copies();
            if (tap >= ahead) patches.activate(activation, patch + 1, tap - ahead);
            weights.finish_product(sums);
        }
    }
}

template <int Width>
__device__ void store(const Sums<Width>& sums, float* to, int pitch) {
    to += sum_row() * pitch + sum_column();
#pragma unroll
    for (int j = 0; j < Width / 8; ++j) {
        *reinterpret_cast<float2*>(to + 8 * j) = {sums[j][0], sums[j][1]};
        *reinterpret_cast<float2*>(to + 8 * j + 8 * pitch) = {sums[j][2], sums[j][3]};
    }
}

// A team's sums change hands in shared memory, so that each thread gets whole octets.
template <int Width>
struct Handover {
    static constexpr int pitch = Width + 8;  // in other banks than the row above
    static constexpr int sums_bytes = cell_pixels * pitch * sizeof(float);
    static constexpr int bytes = sums_bytes + Share<Width / octet>::scratch_bytes;
};

// Of shared memory, which holds the rings and then the handover. The barriers lie past it.
template <int Width, bool Halo>
constexpr int working_bytes =
    std::max(WeightRing<Width>::bytes + 2 * PatchRing<Halo>::bytes, 2 * Handover<Width>::bytes);

template <int Width, bool Halo>
__global__ void __launch_bounds__(2 * team, 2) convolve(const __grid_constant__ Convolution conv) {
    using Patches = PatchRing<Halo>;
    using Weights = WeightRing<Width>;
    const Extent& extent = conv.target.extent;
    const int tiles = pieces(extent.channels, Width);
    const int tile = blockIdx.x % tiles;
    const int own_team = threadIdx.x / team;
    const Cell cell(extent, blockIdx.x / tiles * 2 + own_team);
    const int first = conv.patches() * blockIdx.y / conv.splits;
    const int count = conv.patches() * (blockIdx.y + 1) / conv.splits - first;
    const Index first_step = (Index{tile} * conv.patches() + first) * Patches::steps;
    const Weights weights{
        reinterpret_cast<const std::byte*>(conv.weights) + first_step * Weights::tile_bytes,
        count * Patches::steps, working_bytes<Width, Halo>};
    weights.open();
    Sums<Width> sums{};
    accumulate<Width, Halo>(sums, weights,
                            {conv, cell, Weights::bytes + own_team * Patches::bytes, first, count});

    if (conv.splits > 1) {
        if (cell.image >= extent.batch) return;
        const Index first_pixel =
            (Index{blockIdx.y} * extent.batch * extent.cells() + cell.index) * cell_pixels;
        store<Width>(sums, conv.partial_sums + (first_pixel * tiles + tile) * Width, tiles * Width);
        return;
    }
    using Over = Handover<Width>;
    std::byte* memory = shared_memory() + own_team * Over::bytes;
    auto* handed = reinterpret_cast<float*>(memory);
    __syncthreads();
    store<Width>(sums, handed, Over::pitch);
    __syncthreads();
    const Share<Width / octet> share{extent, cell, tile * Width};
    share.write(conv.target, memory + Over::sums_bytes, [&] {
        return [from = handed + share.channel() - tile * Width](int pixel, int, int) {
            return load_floats(from + pixel * Over::pitch);
        };
    });
}

template <int Width, bool Halo>
void enqueue_as(const Queue& queue, const Convolution& conv) {
    constexpr int bytes = working_bytes<Width, Halo> + barrier_bytes;
    static_assert(bytes <= 99 << 10, "some GPUs give a block no more");
    queue.launch(convolve<Width, Halo>, {dim3(conv.blocks(), conv.splits), 2 * team, bytes}, conv);
}

template <int Width = 128>
void enqueue_by_width(const Queue& queue, const Convolution& conv) {
    if constexpr (Width > 32) {
        if (conv.tiling().width < Width) return enqueue_by_width<Width - 32>(queue, conv);
    }
    (conv.has_halo() ? enqueue_as<Width, true> : enqueue_as<Width, false>)(queue, conv);
}

using JoinShare = Share<2>;  // a pixel for each thread, since the images are small

__global__ void __launch_bounds__(team) join_splits(const __grid_constant__ Join join) {
    const auto share = JoinShare::of_block(join.target.extent);
    const int pitch = join.tiling.count * join.tiling.width;
    share.write(join.target, shared_memory(), [&] {
        return [&](int pixel, int, int) {
            const float* from = join.partial_sums +
                                (Index{share.cell.index} * cell_pixels + pixel) * pitch +
                                share.channel();
            Octet sum{};
#pragma unroll 8
            for (int split = 0; split < join.splits; ++split) {
                const Octet part = load_floats(from + split * join.split_floats);
                sum = each([&](int i) { return sum[i] + part[i]; });
            }
            return sum;
        };
    });
}

}  // namespace

void enqueue(const Queue& queue, const Convolution& arguments) {
    enqueue_by_width(queue, arguments);
}

void enqueue(const Queue& queue, const Join& arguments) {
    queue.launch(join_splits, JoinShare::grid(arguments.target.extent), arguments);
}

}  // namespace adm::cuda
