#include "networks/unet.h"

#include <vector>

namespace adm {
namespace {

Image block(const Scope& scope, const Layer& layer, Image x, Index channels, Index heads) {
    x = residual_block(scope, layer / "res", x, channels);
    return heads > 0 ? attention_block(scope, layer / "attn", x, heads) : x;
}

Image shrink(const Scope& scope, const Layer& layer, Image x, Resampling kind) {
    const Index channels = x.shape.channels;
    if (kind == Resampling::block) return residual_block(scope, layer, x, channels, Resize::down);
    return conv_layer(scope, layer, x, {channels, 3, 2, scope.config.downsample_padding});
}

Image enlarge(const Scope& scope, const Layer& layer, Image x, Resampling kind) {
    const Index channels = x.shape.channels;
    if (kind == Resampling::block) return residual_block(scope, layer, x, channels, Resize::up);
    return scope.ops.conv(scope.ops.upsample(x), layer, {channels, 3});
}

Image ascend(const Scope& scope, Image x, std::vector<Image> skips) {
    const std::vector<Level>& levels = scope.config.levels;
    for (size_t depth = levels.size(); depth-- > 0;) {
        const Level& level = levels[depth];
        const Layer layer = Layer{"up"} / depth;
        for (Index i = 0; i <= level.blocks; ++i) {
            x = block(scope, layer / i, scope.ops.concat(x, skips.back()), level.channels,
                      level.up_heads);
            skips.pop_back();
        }
        if (level.upsample != Resampling::none)
            x = enlarge(scope, layer / "resample", x, level.upsample);
    }
    return x;
}

}  // namespace

Image encode(const Scope& scope, Image x, const std::function<void(Image)>& tap) {
    const UnetConfig& config = scope.config;
    x = conv_layer(scope, {"input"}, x, {config.levels[0].channels, 3});
    tap(x);
    for (size_t depth = 0; depth < config.levels.size(); ++depth) {
        const Level& level = config.levels[depth];
        const Layer layer = Layer{"down"} / depth;
        for (Index i = 0; i < level.blocks; ++i) {
            x = block(scope, layer / i, x, level.channels, level.down_heads);
            tap(x);
        }
        if (level.downsample != Resampling::none) {
            x = shrink(scope, layer / "resample", x, level.downsample);
            tap(x);
        }
    }
    x = residual_block(scope, {"middle.0.res"}, x, x.shape.channels);
    if (config.middle_heads > 0) {
        x = attention_block(scope, {"middle.0.attn"}, x, config.middle_heads,
                            config.middle_attention_norm);
    }
    return residual_block(scope, {"middle.1.res"}, x, x.shape.channels);
}

Image unet(const Scope& scope, Image x) {
    std::vector<Image> skips;
    x = encode(scope, x, [&](Image skip) { skips.push_back(skip); });
    x = norm_layer(scope, {"output.norm"}, ascend(scope, x, skips));
    return conv_layer(scope, {"output.conv"}, x, {scope.config.out_channels, 3});
}

}  // namespace adm
