#include "networks/unet.h"

#include <queue>
#include <vector>

namespace adm {
namespace {

Image resized(Operations& ops, Image x, Resize resize) {
    if (resize == Resize::none) return x;
    return resize == Resize::down ? ops.downsample(x) : ops.upsample(x);
}

Image conv_block(const Scope& scope, const Block& block, Image x) {
    if (block.resize == Resize::down)
        return scope.ops.conv(x, {block.name},
                              {block.channels, 3, 2, scope.config.downsample_padding});
    return scope.ops.conv(resized(scope.ops, x, block.resize), {block.name}, {block.channels, 3});
}

// A layer that is a 3x3 convolution at the larger size, before or after resizing.
Image resized_through(Operations& ops, Image x, const Layer& layer, const Block& block) {
    const Conv conv{block.channels, 3};
    if (block.resize == Resize::down) return ops.downsample(ops.conv(x, layer, conv));
    return ops.conv(ops.upsample(x), layer, conv);
}

Image residual_block(const Scope& scope, const Block& block, Image x, Image time) {
    Operations& ops = scope.ops;
    const UnetConfig& config = scope.config;
    const Layer layer{block.name};
    const Resampling way = block.resize == Resize::none ? Resampling::plain : config.resampling;
    const Norm norm1{config.norm_epsilon, block.groups_of(x.shape.channels), /*silu=*/true};
    Norm norm2{config.norm_epsilon, block.groups_of(block.channels), /*silu=*/true};
    Conv conv{.outputs = block.channels, .size = 3};
    (config.scale_shift ? norm2.modulation : conv.addend) = time;

    Image h = ops.norm(x, layer / "norm1", norm1);
    h = way == Resampling::blurred ? resized_through(ops, h, layer / "blur", block)
                                   : resized(ops, h, block.resize);
    h = ops.norm(ops.conv(h, layer / "conv1", conv), layer / "norm2", norm2);
    if (way == Resampling::blurred) {
        conv.addend = resized_through(ops, x, layer / "skip", block);
    } else if (way == Resampling::projected || x.shape.channels != block.channels) {
        conv.addend = ops.conv(resized(ops, x, block.resize), layer / "skip", {block.channels});
    } else {
        conv.addend = resized(ops, x, block.resize);
        conv.addend_scale = config.skip_scale;
    }
    return ops.conv(h, layer / "conv2", conv);
}

Image attention_block(const Scope& scope, const Block& block, Image x) {
    Operations& ops = scope.ops;
    const Layer layer{block.name};
    Image h = x;
    if (block.kind == BlockKind::attention)
        h = ops.norm(x, layer / "norm",
                     {scope.config.norm_epsilon, block.groups_of(block.channels)});
    h = ops.attention(ops.conv(h, layer / "qkv", {3 * block.channels}), block.heads);
    return ops.conv(
        h, layer / "out",
        {.outputs = block.channels, .addend = x, .addend_scale = scope.config.skip_scale});
}

}  // namespace

Image output_norm(const Scope& scope, Image x) {
    const Norm norm{scope.config.norm_epsilon, scope.config.output_groups, /*silu=*/true};
    return scope.ops.norm(x, {"output.norm"}, norm);
}

Image body(const Scope& scope, Image x, const std::function<void(Image)>& tap) {
    std::queue<Image> times;  // all at once, so that a GPU can make them side by side
    for (const Block& block : scope.config.blocks) {
        if (block.kind != BlockKind::residual) continue;
        const Index outputs = block.channels * (scope.config.scale_shift ? 2 : 1);
        times.push(scope.ops.conv(scope.embedding, Layer{block.name} / "time", {outputs}));
    }
    std::vector<Image> saved;
    Image pyramid = x;
    for (const Block& block : scope.config.blocks) {
        if (block.skip == Skip::join) {
            x = scope.ops.concat(x, saved.back());
            saved.pop_back();
        }
        if (block.kind == BlockKind::conv) {
            x = conv_block(scope, block, x);
        } else if (block.kind == BlockKind::residual) {
            x = residual_block(scope, block, x, times.front());
            times.pop();
        } else if (block.kind == BlockKind::pyramid) {
            x = pyramid = scope.ops.conv(pyramid, {block.name},
                                         {block.channels, 6, 2, 2, x, scope.config.skip_scale});
        } else {
            x = attention_block(scope, block, x);
        }
        if (block.skip != Skip::save) continue;
        saved.push_back(x);
        if (tap) tap(x);
    }
    return x;
}

Image unet(const Scope& scope, Image x) {
    x = output_norm(scope, body(scope, x));
    return scope.ops.conv(x, {"output.conv"}, {scope.config.out_channels, 3});
}

}  // namespace adm
