// Attention and its gradient, for heads of any width, with no matrix of scores in memory. A block
// owns 64 tokens of one head and one chunk of the result's channels. In each round it meets 64
// other tokens.
#include <cmath>
#include <numbers>
#include <type_traits>

#include "cuda/tiles.cuh"

namespace adm::cuda {
namespace {

constexpr int threads = 128;
constexpr int tile_tokens = 64;
constexpr int tile_bytes = tile_tokens * row_bytes;
constexpr int stages = 5;

using Scores = Sums<tile_tokens>;

// A head's matrices, each [token][channel]. G is the gradient of the result.
enum Matrix : uint8_t { q, k, v, g };

struct Head {
    int tokens;
    int width;
    int index;  // in [batch][head]
    int image;
    int first_channel;
    int first_token;  // of those that the block owns
    Extent extent;
    Extent joint;  // of q, k and v

    __device__ explicit Head(const Attention& job)
        : tokens(job.extent.pixels()),
          width(job.extent.channels / job.heads),
          index(blockIdx.x / rounds()),
          image(index / job.heads),
          first_channel(index % job.heads * width),
          first_token(blockIdx.x % rounds() * tile_tokens),
          extent(job.extent),
          joint(job.extent) {
        joint.channels *= 3;
    }

    static Grid grid(const Attention& job, int chunks, int kinds = 1) {
        const int tiles = job.extent.batch * job.heads * pieces(job.extent.pixels(), tile_tokens);
        return {dim3(tiles, chunks, kinds), threads, stages * tile_bytes};
    }

    __device__ int rounds() const { return pieces(tokens, tile_tokens); }
    __device__ float scale() const { return 1 / sqrtf(static_cast<float>(width)); }
    __device__ float exponent_scale() const { return scale() * std::numbers::log2e_v<float>; }
    __device__ Index offset(const Extent& of, Matrix part = q) const {
        return Index{image} * tokens * of.pitch() + part * extent.channels + first_channel;
    }

    // Writes the block's chunk of its tokens, times a factor for each of the thread's two rows.
    __device__ void store(const Sums<chunk>& sums, float2 factors, Half* to, int pitch) const {
#pragma unroll
        for (int lower = 0; lower < 2; ++lower) {
            const int token = first_token + sum_row() + 8 * lower;
            const float factor = lower == 0 ? factors.x : factors.y;
#pragma unroll
            for (int j = 0; j < chunk / 8; ++j) {
                const int channel = blockIdx.y * chunk + 8 * j + sum_column();
                if (token >= tokens || channel >= width) continue;
                Half* at = to + Index{token} * pitch + channel;
                const uint32_t pair =
                    pack(factor * sums[j][2 * lower], factor * sums[j][2 * lower + 1]);
                if (width % 2 == 0) {
                    *reinterpret_cast<uint32_t*>(at) = pair;
                    continue;
                }
                at[0] = static_cast<Half>(pair);
                if (channel + 1 < width) at[1] = static_cast<Half>(pair >> 16);
            }
        }
    }
};

// The tiles that a block needs, copied ahead in the `Order` of their use. A round takes `Products`
// pairs of own and other tokens, chunk by chunk, and then the block's chunk of each further matrix.
// The own tokens of a `Narrow` head, which is one chunk, stay in registers.
template <bool Narrow, int Products, Matrix... Order>
class Rounds {
public:
    __device__ Rounds(const Head& head, const Half* qkv, const Half* gradient = nullptr)
        : head_(head),
          qkv_(qkv + head.offset(head.joint)),
          gradient_(gradient != nullptr ? gradient + head.offset(head.extent) : nullptr) {
        for (int stage = 0; stage < stages - 1; ++stage) request(stage);
    }

    template <int Which>
    __device__ void product(Scores& scores, int round) {
        for (int c = 0; c < chunks(); ++c) {
            if (!Narrow || round == 0)
                load_fragments(own_[Which], next() + fragment_row() * row_bytes, fragment_row());
            add_dot_products<tile_tokens>(scores, own_[Which], next());
        }
    }

    __device__ void mix(Sums<chunk>& sums, const Scores& weights) {
        add_weighted_rows(sums, weights, next());
    }

private:
    __device__ int chunks() const { return Narrow ? 1 : pieces(head_.width, chunk); }

    __device__ int next() {
        await_copies<stages - 2>();
        __syncthreads();
        request(stage_);
        stage_ = stage_ + 1 == stages ? 0 : stage_ + 1;
        return stage_ * tile_bytes;
    }

    __device__ void request(int stage) {
        if (round_ < head_.rounds()) {
            const bool mixes = turn_ >= 2 * Products;
            const bool own = !mixes && turn_ % 2 == 0;
            copy(matrix(), own ? head_.first_token : round_ * tile_tokens,
                 (mixes ? blockIdx.y : chunk_) * chunk, shared_memory() + stage * tile_bytes);
            advance(!mixes && !own);
        }
        commit_copies();
    }

    __device__ Matrix matrix() const {  // from an array, it would be kept in local memory
        unsigned order = 0;
        unsigned bit = 0;
        ((order |= Order << bit, bit += 2), ...);
        return static_cast<Matrix>(order >> 2 * turn_ & 3);
    }

    __device__ void advance(bool ends_chunk) {
        if (ends_chunk && ++chunk_ < chunks()) {
            --turn_;
            return;
        }
        if (ends_chunk) chunk_ = 0;
        if (++turn_ == sizeof...(Order)) {
            turn_ = 0;
            ++round_;
        }
        if (Narrow && round_ > 0 && turn_ < 2 * Products) turn_ |= 1;
    }

    __device__ void copy(Matrix which, int first_token, int first_channel, std::byte* tile) const {
        constexpr int octets = chunk / octet;
        const int pitch = which == g ? head_.extent.pitch() : head_.joint.pitch();
        const int first_row = threadIdx.x / octets;
        const int channel = first_channel + threadIdx.x % octets * octet;
        const Half* from = (which == g ? gradient_ : qkv_ + which * head_.extent.channels) +
                           Index{first_token + first_row} * pitch + channel;
        std::byte* to = tile + first_row * row_bytes + place(threadIdx.x % octets, first_row);
#pragma unroll
        for (int row = 0; row < tile_tokens; row += threads / octets) {
            const bool present = first_token + first_row + row < head_.tokens;
            const Half* values = from + row * pitch;
            if (Narrow || head_.width % octet == 0) {
                const bool whole = present && channel < head_.width;
                copy_async(to + row * row_bytes, values, whole);
            } else {
                for (int i = 0; i < octet; ++i) {
                    reinterpret_cast<Half*>(to + row * row_bytes)[i] =
                        present && channel + i < head_.width ? values[i] : 0;
                }
            }
        }
    }

    const Head& head_;
    const Half* qkv_;
    const Half* gradient_;
    Fragments own_[Products];
    int stage_ = stages - 1;  // in use
    int round_ = 0;           // these three name the next tile to be requested
    int turn_ = 0;
    int chunk_ = 0;
};

// Calls `visit(j, i)` for each of a thread's sums. Its row is the lower one if i >= 2.
template <typename Visit>
__device__ void for_sums(Visit visit) {
#pragma unroll
    for (int j = 0; j < tile_tokens / 8; ++j) {
#pragma unroll
        for (int i = 0; i < 4; ++i) visit(j, i);
    }
}

__device__ int other_token(int round, int j, int i) {
    return round * tile_tokens + 8 * j + sum_column() + i % 2;
}

__device__ float over_row(float sum) {  // which four threads share
    sum += exchange(sum, 1);
    return sum + exchange(sum, 2);
}

// A running softmax over a thread's two rows.
struct Softmax {
    float peak[2]{-INFINITY, -INFINITY};
    float total[2]{};
    float decay[2]{};  // what the latest round did to the weights of those before it

    // Turns scores into weights, which are not yet divided by the total.
    __device__ void weigh(Scores& scores, const Head& head, int round) {
        if ((round + 1) * tile_tokens > head.tokens) {
            for_sums([&](int j, int i) {
                if (other_token(round, j, i) >= head.tokens) scores[j][i] = -INFINITY;
            });
        }
        const float scale = head.exponent_scale();
        float highest[2]{-INFINITY, -INFINITY};
        for_sums([&](int j, int i) { highest[i / 2] = fmaxf(highest[i / 2], scores[j][i]); });
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            float top = fmaxf(highest[row], exchange(highest[row], 1));
            top = fmaxf(peak[row], scale * fmaxf(top, exchange(top, 2)));
            decay[row] = fast_exp2(peak[row] - top);
            total[row] *= decay[row];
            peak[row] = top;
        }
        for_sums([&](int j, int i) {
            scores[j][i] = fast_exp2(scale * scores[j][i] - peak[i / 2]);
            total[i / 2] += scores[j][i];
        });
    }
};

template <bool Narrow>
__global__ void __launch_bounds__(threads) attend(const __grid_constant__ Attention job) {
    const Head head(job);
    Rounds<Narrow, 1, q, k, v> rounds(head, job.qkv);
    Softmax softmax;
    Sums<chunk> out{};
    for (int round = 0; round < head.rounds(); ++round) {
        Scores scores{};
        rounds.template product<0>(scores, round);
        softmax.weigh(scores, head, round);
        for_sums([&](int j, int i) { out[j][i] *= softmax.decay[i / 2]; });
        rounds.mix(out, scores);
    }
    head.store(out, {1 / over_row(softmax.total[0]), 1 / over_row(softmax.total[1])},
               job.out + head.offset(head.extent), head.extent.pitch());
}

// P = softmax(scale Q K'), and dP = G V'.
template <bool Narrow>
__global__ void __launch_bounds__(threads)
    gather_statistics(const __grid_constant__ AttentionStatistics job) {
    const Head head(job.attention);
    Rounds<Narrow, 2, q, k, g, v> rounds(head, job.attention.qkv, job.gradient);
    Softmax softmax;
    float expected[2]{};
    for (int round = 0; round < head.rounds(); ++round) {
        Scores p{};
        Scores dp{};
        rounds.template product<0>(p, round);
        rounds.template product<1>(dp, round);
        softmax.weigh(p, head, round);
        for (int row = 0; row < 2; ++row) expected[row] *= softmax.decay[row];
        for_sums([&](int j, int i) { expected[i / 2] += p[j][i] * dp[j][i]; });
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const int token = head.first_token + sum_row() + 8 * row;
        const float total = over_row(softmax.total[row]);
        const float2 own{softmax.peak[row] + log2f(total), over_row(expected[row]) / total};
        if (token < head.tokens && sum_column() == 0)
            reinterpret_cast<float2*>(job.statistics)[Index{head.index} * head.tokens + token] =
                own;
    }
}

// dS = P (dP - sum of P dP). A block that owns queries gives dQ = scale dS K. One that owns keys
// works on the transposes, and gives dK = scale dS' Q and dV = P' G.
template <bool Narrow, bool OwnsKeys>
__device__ void pull_back(const AttentionBackward& job) {
    const Head head(job.attention);
    std::conditional_t<OwnsKeys, Rounds<Narrow, 2, k, q, v, g, q, g>,
                       Rounds<Narrow, 2, q, k, g, v, k>>
        rounds(head, job.attention.qkv, job.gradient);
    const float2* statistics =
        reinterpret_cast<const float2*>(job.statistics) + Index{head.index} * head.tokens;
    const float exponent_scale = head.exponent_scale();
    Sums<chunk> d_own{};
    Sums<chunk> d_values{};
    for (int round = 0; round < head.rounds(); ++round) {
        Scores p{};
        Scores ds{};
        rounds.template product<0>(p, round);
        rounds.template product<1>(ds, round);
        for_sums([&](int j, int i) {
            const int other = other_token(round, j, i);
            const int query = OwnsKeys ? other : head.first_token + sum_row() + i / 2 * 8;
            const float2 row = statistics[query < head.tokens ? query : 0];
            p[j][i] = other < head.tokens ? fast_exp2(exponent_scale * p[j][i] - row.x) : 0;
            ds[j][i] = p[j][i] * (ds[j][i] - row.y);
        });
        rounds.mix(d_own, ds);
        if constexpr (OwnsKeys) rounds.mix(d_values, p);
    }
    const auto store = [&](const Sums<chunk>& sums, float factor, Matrix part) {
        head.store(sums, {factor, factor}, job.attention.out + head.offset(head.joint, part),
                   head.joint.pitch());
    };
    store(d_own, head.scale(), OwnsKeys ? k : q);
    if constexpr (OwnsKeys) store(d_values, 1, v);
}

template <bool Narrow>
__global__ void __launch_bounds__(threads)
    attend_backward(const __grid_constant__ AttentionBackward job) {
    if (blockIdx.z == 0) return pull_back<Narrow, true>(job);
    pull_back<Narrow, false>(job);
}

int chunks_of(const Attention& job) { return pieces(job.extent.channels / job.heads, chunk); }

bool is_narrow(const Attention& job) {
    return chunks_of(job) == 1 && job.extent.channels / job.heads % octet == 0;
}

}  // namespace

void enqueue(const Queue& queue, const Attention& arguments) {
    queue.launch(is_narrow(arguments) ? attend<true> : attend<false>,
                 Head::grid(arguments, chunks_of(arguments)), arguments);
}

void enqueue(const Queue& queue, const AttentionStatistics& arguments) {
    const Attention& job = arguments.attention;
    queue.launch(is_narrow(job) ? gather_statistics<true> : gather_statistics<false>,
                 Head::grid(job, 1), arguments);
}

void enqueue(const Queue& queue, const AttentionBackward& arguments) {
    const Attention& job = arguments.attention;
    queue.launch(is_narrow(job) ? attend_backward<true> : attend_backward<false>,
                 Head::grid(job, chunks_of(job), 2), arguments);
}

}  // namespace adm::cuda
