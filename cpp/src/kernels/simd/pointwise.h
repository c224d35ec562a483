// Passes over pixels: activation, a convolution's epilogue, statistics and softmax.
#pragma once

#include "kernels/simd/vector.h"

namespace adm::ADM_ISA {

// One vector of a pixel's channels. Unless Whole, the channels end inside it.
template <bool Whole>
struct Lanes {
    Index first;
    Index bytes;

    ADM_INLINE Floats read(const float* channels) const {
        if constexpr (Whole) return load(channels + first);
        Floats value{};
        __builtin_memcpy(&value, channels + first, bytes);
        return value;
    }

    ADM_INLINE void write(float* channels, Floats value) const {
        if constexpr (Whole) return store(channels + first, value);
        __builtin_memcpy(channels + first, &value, bytes);
    }
};

ADM_INLINE void for_each_vector(Index channels, auto action) {
    Index c = 0;
    _Pragma("GCC unroll 2") for (; c + lanes <= channels; c += lanes) action(Lanes<true>{c, 0});
    if (c < channels) action(Lanes<false>{c, (channels - c) * Index{sizeof(float)}});
}

inline void activate(ConstRows in, Rows out, Index pixels, Index channels, Activation activation) {
    for (Index pixel = 0; pixel < pixels; ++pixel) {
        const float* from = in.data + pixel * in.stride;
        float* to = out.data + pixel * out.stride;
        for_each_vector(channels, [=](auto v) {
            Floats x = v.read(from);
            if (activation.scale != nullptr)
                x = x * v.read(activation.scale) + v.read(activation.shift);
            __builtin_prefetch(from + v.first + 8 * in.stride, 0, 2);
            v.write(to, activation.silu ? silu(x) : x);
        });
    }
}

// Swaps the blocks beside the diagonal, from the largest down.
template <int Span = lanes / 2>
ADM_INLINE void transpose(Floats (&square)[lanes]) {
    ADM_UNROLL for (int i = 0; i < lanes; ++i) {
        if ((i & Span) != 0) continue;
        const Floats upper = square[i];
        const Floats lower = square[i + Span];
        square[i] = shuffled(upper, lower, [](int lane) {
            return (lane & Span) != 0 ? lane - Span + int{lanes} : lane;
        });
        square[i + Span] = shuffled(upper, lower, [](int lane) {
            return (lane & Span) != 0 ? lane + int{lanes} : lane + Span;
        });
    }
    if constexpr (Span > 1) transpose<Span / 2>(square);
}

inline void make_panel(ConstRows in, Index rows, Index channels, float* panel) {
    for (Index column = 0; column < panel_width; column += lanes) {
        for_each_vector(channels, [=](auto v) {
            Floats square[lanes];
            ADM_UNROLL for (int i = 0; i < lanes; ++i) square[i] =
                v.read(in.data + smaller(column + i, rows - 1) * in.stride);
            transpose(square);
            for (Index i = 0; i < smaller(lanes, channels - v.first); ++i)
                store(panel + (v.first + i) * panel_width + column, square[i]);
        });
    }
}

// One vector of a Sink's channels.
template <bool Whole>
class SinkColumn {
public:
    ADM_INLINE SinkColumn(const Sink& sink, Index channel)
        : data_(sink.data + channel),
          residual_(sink.residual != nullptr ? sink.residual + channel : nullptr),
          residual_scale_(sink.residual_scale),
          streams_(Whole && has_streaming && sink.streams),
          lanes_{0, (sink.channels - channel) * Index{sizeof(float)}} {
        if (sink.bias != nullptr) bias_ = lanes_.read(sink.bias + channel);
        if (sink.image_bias != nullptr) bias_ += lanes_.read(sink.image_bias + channel);
    }

    // Gives what it has written.
    ADM_INLINE Floats put(Index offset, Floats value) const {
        value += bias_;
        if (residual_ != nullptr) value += residual_scale_ * lanes_.read(residual_ + offset);
        streams_ ? stream(data_ + offset, value) : lanes_.write(data_ + offset, value);
        return value;
    }

    ADM_INLINE void prefetch(Index offset) const {
        if (!streams_) __builtin_prefetch(data_ + offset, 1, 2);
        if (residual_ != nullptr) __builtin_prefetch(residual_ + offset, 0, 2);
    }

private:
    float* data_;
    const float* residual_;
    float residual_scale_;
    bool streams_;
    Lanes<Whole> lanes_;
    Floats bias_{};
};

// Calls action(first channel, SinkColumn) for each vector of the sink's channels.
template <typename Action>
ADM_INLINE void for_each_column(const Sink& sink, Action action) {
    Index c = 0;
    for (; c + lanes <= sink.channels; c += lanes) action(c, SinkColumn<true>(sink, c));
    if (c < sink.channels) action(c, SinkColumn<false>(sink, c));
}

inline void emit(ConstRows in, Index pixels, const Sink& destination) {
    const Sink sink = destination;  // a copy, which the stores cannot alias
    for (Index pixel = 0; pixel < pixels; ++pixel) {
        for_each_column(sink, [&](Index c, const auto& column) {
            column.prefetch((pixel + 6) * sink.pixel_stride);
            column.put(pixel * sink.pixel_stride, load(in.data + pixel * in.stride + c));
        });
    }
}

inline void moments(const float* in, Index pixels, Index channels, float* mean, float* spread) {
    for (Index c = 0; c < channels; ++c) mean[c] = spread[c] = 0;
    // Summing differences from the first pixel keeps a large mean from cancelling the spread.
    constexpr Index run = 8;
    for (Index first = 0; first < pixels; first += run) {
        const Index last = smaller(first + run, pixels);
        for_each_vector(channels, [=](auto v) {
            const Floats origin = v.read(in);
            Floats sum{};
            Floats squares{};
            for (Index pixel = first; pixel < last; ++pixel) {
                const Floats difference = v.read(in + pixel * channels) - origin;
                sum += difference;
                squares += difference * difference;
            }
            v.write(mean, v.read(mean) + sum);
            v.write(spread, v.read(spread) + squares);
        });
    }
    for_each_vector(channels, [=](auto v) {
        const Floats sum = v.read(mean);
        const Floats offset = sum / static_cast<float>(pixels);
        v.write(mean, v.read(in) + offset);
        v.write(spread, at_least(v.read(spread) - sum * offset, Floats{}));
    });
}

template <bool Rough>
ADM_INLINE float softmax_piece(float* scores, Index count, float scale, RunningSoftmax& state) {
    for (Index i = count; i % lanes != 0; ++i) scores[i] = -__builtin_inff();
    Floats peaks = splat(state.peak);
    Index seen = 0;
    for (; seen + 4 * lanes <= count; seen += 4 * lanes) {  // as a tree, which waits less
        const float* four = scores + seen;
        peaks = at_least(peaks, at_least(at_least(load(four), load(four + lanes)),
                                         at_least(load(four + 2 * lanes), load(four + 3 * lanes))));
    }
    for (; seen < count; seen += lanes) peaks = at_least(peaks, load(scores + seen));
    const float peak = largest_lane(peaks);

    Floats totals{};
    Index done = 0;
    const auto weigh = [&]<int Count>() __attribute__((always_inline)) {
        for (; done + (Count - 1) * lanes < count; done += Count * lanes) {
            Floats weights[Count];
            ADM_UNROLL for (int i = 0; i < Count; ++i) weights[i] =
                at_least((load(scores + done + i * lanes) - peak) * scale, splat(-60.0F));
            exponentials<1, Rough>(weights);
            ADM_UNROLL for (int i = 0; i < Count; ++i) {
                store(scores + done + i * lanes, weights[i]);
                totals += weights[i];
            }
        }
    };
    weigh.template operator()<4>();
    weigh.template operator()<1>();
    const float shrink = exponential(splat((state.peak - peak) * scale))[0];
    state = {peak, state.total * shrink + sum_of_lanes(totals)};
    return shrink;
}

inline float softmax(float* scores, Index count, float scale, bool for_integers,
                     RunningSoftmax& state) {
    return has_integers && for_integers ? softmax_piece<true>(scores, count, scale, state)
                                        : softmax_piece<false>(scores, count, scale, state);
}

inline void exponentiate(float* scores, const float* offsets, Index count, float scale) {
    for (Index i = 0; i < count; i += lanes) {
        store(scores + i, exponential(load(scores + i) * scale - load(offsets + i)));
    }
}

// Calls action(lanes, the pixel's offset, u, x - mean) for each vector of each pixel.
ADM_INLINE void for_each_norm_gradient(const NormPixels& in, auto action) {
    for (Index at = 0; at < in.pixels * in.channels; at += in.channels) {
        for_each_vector(in.channels, [&](auto v) {
            const Floats x = v.read(in.x + at);
            Floats u = v.read(in.g + at);
            if (in.activation.silu)
                u *= silu_slope(x * v.read(in.activation.scale) + v.read(in.activation.shift));
            action(v, at, u, x - v.read(in.mean));
        });
    }
}

inline void norm_gradient_sums(const NormPixels& pixels, float* sums) {
    const NormPixels in = pixels;  // a copy, which the stores cannot alias
    for_each_norm_gradient(in, [&](auto v, Index /*at*/, Floats u, Floats centred) {
        v.write(sums, v.read(sums) + u);
        v.write(sums + in.channels, v.read(sums + in.channels) + u * centred);
    });
}

inline void norm_gradient(const NormPixels& pixels, const float* corrections, float* out) {
    const NormPixels in = pixels;
    for_each_norm_gradient(in, [&](auto v, Index at, Floats u, Floats centred) {
        const Floats correction = v.read(corrections) + v.read(corrections + in.channels) * centred;
        v.write(out + at, v.read(out + at) + (v.read(in.activation.scale) * u + correction));
    });
}

}  // namespace adm::ADM_ISA
