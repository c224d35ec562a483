#include "networks/layers.h"

#include <cmath>

#include "operations/small.h"

namespace adm {
namespace {

Image resized(Operations& ops, Image x, Resize resize) {
    if (resize == Resize::none) return x;
    return resize == Resize::down ? ops.downsample(x) : ops.upsample(x);
}

}  // namespace

std::vector<float> sinusoids(const UnetConfig& config, std::span<const float> timesteps) {
    const Index half = config.sinusoid_channels / 2;
    const auto log_period = static_cast<float>(std::log(10000.0));
    const float span = static_cast<float>(half) - config.frequency_shift;
    std::vector<float> values(timesteps.size() * config.sinusoid_channels);
    float* row = values.data();
    for (const float timestep : timesteps) {
        for (Index i = 0; i < half; ++i) {
            // In float32 and in PyTorch's order: at timestep 999 one rounding moves an angle by
            // 6e-5.
            const float angle = timestep * std::exp(-log_period * static_cast<float>(i) / span);
            row[i] = std::cos(angle);
            row[half + i] = std::sin(angle);
        }
        row += config.sinusoid_channels;
    }
    return values;
}

Image embed(Operations& ops, const UnetConfig& config, Image sinusoid, ggml_tensor* labels) {
    const Index channels = config.embedding_channels;
    std::optional<Image> label;
    if (labels != nullptr) label = lookup(ops, labels, {"label"}, config.class_count, channels);
    const Image hidden = ops.silu(ops.conv(sinusoid, {"time.0"}, {channels}));
    return ops.silu(ops.conv(hidden, {"time.1"}, {.outputs = channels, .addend = label}));
}

Image conv_layer(const Scope& scope, const Layer& layer, Image x, const Conv& options) {
    scope.record(
        [=, &ops = scope.ops](Image g) { return ops.conv_backward(g, x.shape, layer, options); });
    return scope.ops.conv(x, layer, options);
}

Image norm_layer(const Scope& scope, const Layer& layer, Image x) {
    const Norm norm{.epsilon = scope.config.norm_epsilon, .silu = true};
    scope.record(
        [=, &ops = scope.ops](Image g) { return ops.norm_backward(g, x, layer, norm, {}); });
    return scope.ops.norm(x, layer, norm);
}

Image residual_block(const Scope& scope, const Layer& layer, Image x, Index channels,
                     Resize resize) {
    Operations& ops = scope.ops;
    const bool modulates = scope.config.scale_shift;
    const bool projects = x.shape.channels != channels;
    const Image time =
        ops.conv(scope.embedding, layer / "time", {modulates ? 2 * channels : channels});
    const Norm norm1{.epsilon = scope.config.norm_epsilon, .silu = true};
    Norm norm2 = norm1;
    Conv conv{.outputs = channels, .size = 3};
    (modulates ? norm2.modulation : conv.addend) = time;

    const Image entry = resized(ops, ops.norm(x, layer / "norm1", norm1), resize);
    const Image hidden = ops.conv(entry, layer / "conv1", conv);
    const Image activated = ops.norm(hidden, layer / "norm2", norm2);
    const Image skip = resized(ops, x, resize);
    conv.addend = projects ? ops.conv(skip, layer / "skip", {channels}) : skip;

    scope.record([=, &ops](Image g) {
        Image h = ops.conv_backward(g, hidden.shape, layer / "conv2", conv);
        h = ops.norm_backward(h, hidden, layer / "norm2", norm2, {});
        h = ops.conv_backward(h, entry.shape, layer / "conv1", conv);
        if (projects) g = ops.conv_backward(g, skip.shape, layer / "skip", {channels});
        if (resize == Resize::down) {
            h = ops.downsample_backward(h);
            g = ops.downsample_backward(g);
        }
        return ops.norm_backward(h, x, layer / "norm1", norm1, g);
    });
    return ops.conv(activated, layer / "conv2", conv);
}

Image attention_block(const Scope& scope, const Layer& layer, Image x, Index heads,
                      bool normalised) {
    Operations& ops = scope.ops;
    const Index channels = x.shape.channels;
    const Norm norm{scope.config.norm_epsilon};
    const Image entry = normalised ? ops.norm(x, layer / "norm", norm) : x;
    const Image qkv = ops.conv(entry, layer / "qkv", {3 * channels});

    scope.record([=, &ops](Image g) {
        Image h = ops.conv_backward(g, x.shape, layer / "out", {channels});
        h = ops.attention_backward(h, qkv, heads);
        h = ops.conv_backward(h, x.shape, layer / "qkv", {3 * channels});
        return ops.norm_backward(h, x, layer / "norm", norm, g);
    });
    return ops.conv(ops.attention(qkv, heads), layer / "out", {.outputs = channels, .addend = x});
}

}  // namespace adm
