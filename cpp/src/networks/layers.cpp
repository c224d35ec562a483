#include "networks/layers.h"

#include <cmath>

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
            // In float32 and in PyTorch's order: at timestep 999 one rounding moves an angle by 6e-5.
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
    if (labels != nullptr) label = ops.lookup(labels, {"label"}, config.class_count, channels);
    const Image hidden = ops.silu(ops.conv(sinusoid, {"time.0"}, {channels}));
    return ops.silu(ops.conv(hidden, {"time.1"}, {.outputs = channels, .addend = label}));
}

Image residual_block(const Scope& scope, const Layer& layer, Image x, Index channels, Resize resize) {
    Operations& ops = scope.ops;
    const bool modulates = scope.config.scale_shift;
    const Image time = ops.conv(scope.embedding, layer / "time", {modulates ? 2 * channels : channels});
    Norm norm{.epsilon = scope.config.norm_epsilon, .silu = true};
    Conv conv{.outputs = channels, .size = 3};

    Image h = resized(ops, ops.norm(x, layer / "norm1", norm), resize);
    (modulates ? norm.modulation : conv.addend) = time;
    h = ops.norm(ops.conv(h, layer / "conv1", conv), layer / "norm2", norm);
    x = resized(ops, x, resize);
    conv.addend = x.shape.channels == channels ? x : ops.conv(x, layer / "skip", {channels});
    return ops.conv(h, layer / "conv2", conv);
}

Image attention_block(const Scope& scope, const Layer& layer, Image x, Index heads, bool normalised) {
    Operations& ops = scope.ops;
    const Index channels = x.shape.channels;
    Image h = normalised ? ops.norm(x, layer / "norm", {scope.config.norm_epsilon}) : x;
    h = ops.attention(ops.conv(h, layer / "qkv", {3 * channels}), heads);
    return ops.conv(h, layer / "out", {.outputs = channels, .addend = x});
}

}  // namespace adm
