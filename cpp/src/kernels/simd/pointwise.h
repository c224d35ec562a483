// Passes over pixels: activation, a convolution's epilogue, statistics and softmax.
#pragma once

#include "kernels/simd/vector.h"

namespace adm::ADM_ISA {

inline void activate(ConstRows in, Rows out, Index pixels, Index channels, Activation activation) {
    for (Index pixel = 0; pixel < pixels; ++pixel) {
        const float* from = in.data + pixel * in.stride;
        float* to = out.data + pixel * out.stride;
        _Pragma("GCC unroll 2") for (Index c = 0; c < channels; c += lanes) {
            const Floats x =
                load(from + c) * load(activation.scale + c) + load(activation.shift + c);
            __builtin_prefetch(from + c + 6 * in.stride);
            store(to + c, activation.silu ? silu(x) : x);
        }
    }
}

// One vector of a Sink's channels. Unless Whole, the channels end inside the vector.
template <bool Whole>
class SinkColumn {
public:
    ADM_INLINE SinkColumn(const Sink& sink, Index channel)
        : data_(sink.data + channel),
          residual_(sink.residual != nullptr ? sink.residual + channel : nullptr),
          bytes_((sink.channels - channel) * sizeof(float)) {
        if (sink.bias != nullptr) bias_ = read(sink.bias + channel);
        if (sink.image_bias != nullptr) bias_ += read(sink.image_bias + channel);
    }

    ADM_INLINE void put(Index offset, Floats value) const {
        value += bias_;
        if (residual_ != nullptr) value += read(residual_ + offset);
        if constexpr (Whole) return store(data_ + offset, value);
        __builtin_memcpy(data_ + offset, &value, bytes_);
    }

    ADM_INLINE void prefetch(Index offset) const {
        __builtin_prefetch(data_ + offset, 1, 2);
        if (residual_ != nullptr) __builtin_prefetch(residual_ + offset, 0, 2);
    }

private:
    ADM_INLINE Floats read(const float* from) const {
        if constexpr (Whole) return load(from);
        Floats value{};
        __builtin_memcpy(&value, from, bytes_);
        return value;
    }

    float* data_;
    const float* residual_;
    size_t bytes_;
    Floats bias_{};
};

// Calls action(first channel, SinkColumn) for each vector of the sink's channels.
template <typename Action>
ADM_INLINE void for_each_column(const Sink& sink, Action action) {
    Index c = 0;
    for (; c + lanes <= sink.channels; c += lanes) action(c, SinkColumn<true>(sink, c));
    if (c < sink.channels) action(c, SinkColumn<false>(sink, c));
}

inline void emit(ConstRows in, Index pixels, const Sink& sink) {
    for (Index pixel = 0; pixel < pixels; ++pixel) {
        for_each_column(sink, [&](Index c, const auto& column) {
            column.put(pixel * sink.pixel_stride, load(in.data + pixel * in.stride + c));
        });
    }
}

inline void moments(const float* in, Index pixels, Index channels, float* mean, float* spread) {
    for (Index c = 0; c < channels; c += lanes) {
        store(mean + c, Floats{});
        store(spread + c, Floats{});
    }
    // Summing differences from the first pixel keeps a large mean from cancelling the spread.
    constexpr Index run = 8;
    for (Index first = 0; first < pixels; first += run) {
        const Index last = smaller(first + run, pixels);
        for (Index c = 0; c < channels; c += lanes) {
            const Floats origin = load(in + c);
            Floats sum{};
            Floats squares{};
            for (Index pixel = first; pixel < last; ++pixel) {
                const Floats difference = load(in + pixel * channels + c) - origin;
                sum += difference;
                squares += difference * difference;
            }
            store(mean + c, load(mean + c) + sum);
            store(spread + c, load(spread + c) + squares);
        }
    }
    for (Index c = 0; c < channels; c += lanes) {
        const Floats sum = load(mean + c);
        const Floats offset = sum / static_cast<float>(pixels);
        store(mean + c, load(in + c) + offset);
        store(spread + c, at_least(load(spread + c) - sum * offset, Floats{}));
    }
}

inline float softmax(float* scores, Index count, float scale, RunningSoftmax& state) {
    for (Index i = count; i % lanes != 0; ++i) scores[i] = -__builtin_inff();
    Floats peaks = splat(state.peak);
    for (Index i = 0; i < count; i += lanes) peaks = at_least(peaks, load(scores + i));
    float peak = peaks[0];
    for (Index lane = 1; lane < lanes; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;

    Floats totals{};
    for (Index i = 0; i < count; i += lanes) {
        const Floats weights = exponential((load(scores + i) - peak) * scale);
        store(scores + i, weights);
        totals += weights;
    }
    const float shrink = exponential(splat((state.peak - peak) * scale))[0];
    float total = state.total * shrink;
    for (Index lane = 0; lane < lanes; ++lane) total += totals[lane];
    state = {peak, total};
    return shrink;
}

inline void exponentiate(float* scores, const float* offsets, Index count, float scale) {
    for (Index i = 0; i < count; i += lanes) {
        store(scores + i, exponential(load(scores + i) * scale - load(offsets + i)));
    }
}

// Calls action(channel, index, u, x - mean) for each vector of each pixel.
ADM_INLINE void for_each_norm_gradient(const NormPixels& in, auto action) {
    for (Index pixel = 0; pixel < in.pixels; ++pixel) {
        _Pragma("GCC unroll 2") for (Index c = 0; c < in.channels; c += lanes) {
            const Index at = pixel * in.channels + c;
            const Floats x = load(in.x + at);
            Floats u = load(in.g + at);
            if (in.activation.silu) {
                u *= silu_slope(x * load(in.activation.scale + c) + load(in.activation.shift + c));
            }
            action(c, at, u, x - load(in.mean + c));
        }
    }
}

inline void norm_gradient_sums(const NormPixels& pixels, float* sums) {
    const NormPixels in = pixels;  // a copy, which the stores cannot alias
    for_each_norm_gradient(in, [&](Index c, Index /*at*/, Floats u, Floats centred) {
        store(sums + c, load(sums + c) + u);
        store(sums + in.channels + c, load(sums + in.channels + c) + u * centred);
    });
}

inline void norm_gradient(const NormPixels& pixels, const float* corrections, float* out) {
    const NormPixels in = pixels;
    for_each_norm_gradient(in, [&](Index c, Index at, Floats u, Floats centred) {
        const Floats correction =
            load(corrections + c) + load(corrections + in.channels + c) * centred;
        store(out + at, load(out + at) + (load(in.activation.scale + c) * u + correction));
    });
}

}  // namespace adm::ADM_ISA
