#include "operations/small.h"

namespace adm {
namespace {

// The sum of the direction's magnitudes. Gradients shrink by about 1e5 on their way to a 512-pixel
// image, and this keeps both ends within f16's normal range.
constexpr float direction_size = 1024;

ggml_tensor* token_slice(Operations& ops, Image x, Range tokens) {
    ggml_tensor* t = ops.to_planes(x);
    return ggml_cont(ops.context(),
                     ggml_view_4d(ops.context(), t, tokens.count, 1, t->ne[2], t->ne[3], t->nb[1],
                                  t->nb[2], t->nb[3], tokens.first * t->nb[0]));
}

}  // namespace

Image channels_of(Operations& ops, Image x, Range channels) {
    return ops.from_planes(channel_slice(ops.context(), ops.to_planes(x), channels));
}

Image lookup(Operations& ops, ggml_tensor* labels, const Layer& layer, Index classes,
             Index channels) {
    ggml_context* c = ops.context();
    ggml_tensor* table = ops.weights().kernel(layer.weight(), {classes, 1, channels});
    ggml_tensor* rows = ggml_get_rows(c, ggml_reshape_2d(c, table, channels, classes), labels);
    return ops.from_planes(ggml_reshape_4d(c, rows, 1, 1, channels, labels->ne[0]));
}

Image relu(Operations& ops, Image x) {
    return ops.from_planes(ggml_relu(ops.context(), ops.to_planes(x)));
}

Image relu_backward(Operations& ops, Image g, Image x) {
    ggml_context* c = ops.context();
    return ops.from_planes(ggml_mul(c, ops.to_planes(g), ggml_step(c, ops.to_planes(x))));
}

Image tokens(Operations& ops, Image x, const Layer& positions) {
    ggml_context* c = ops.context();
    const Shape& shape = x.shape;
    const Index count = 1 + shape.pixels();
    ggml_tensor* pixels =
        ggml_reshape_4d(c, ops.to_planes(x), shape.pixels(), 1, shape.channels, shape.batch);
    ggml_tensor* table = ops.weights().kernel(positions.weight(), {count, 1, shape.channels});
    table = ggml_cont(
        c, ggml_transpose(
               c, ggml_cast(c, ggml_reshape_2d(c, table, shape.channels, count), GGML_TYPE_F32)));
    return ops.from_planes(ggml_add(c, ggml_concat(c, ggml_mean(c, pixels), pixels, 0),
                                    ggml_reshape_3d(c, table, count, 1, shape.channels)));
}

Image tokens_backward(Operations& ops, Image g, const Shape& x) {
    ggml_tensor* pixels = ggml_reshape_4d(ops.context(), token_slice(ops, g, {1, x.pixels()}),
                                          x.width, x.height, x.channels, x.batch);
    return ops.mean_backward(first_token(ops, g), x, ops.from_planes(pixels));
}

Image first_token(Operations& ops, Image x) { return ops.from_planes(token_slice(ops, x, {0, 1})); }

Image first_token_backward(Operations& ops, Image g, const Shape& x) {
    return ops.from_planes(
        ggml_pad(ops.context(), ops.to_planes(g), static_cast<int>(x.width - 1), 0, 0, 0));
}

FactoredGradient log_softmax_backward(Operations& ops, Image logits, Image one_hot) {
    ggml_context* c = ops.context();
    const auto rows = [&](Image x) {
        return ggml_reshape_4d(c, ops.to_planes(x), x.shape.channels, 1, 1, x.shape.batch);
    };
    ggml_tensor* g = ggml_sub(c, rows(one_hot), ggml_soft_max(c, rows(logits)));
    ggml_tensor* magnitude =
        ggml_scale_bias(c, ggml_sum_rows(c, ggml_abs(c, g)), 1 / direction_size, 1e-30F);
    ggml_tensor* direction = ggml_reshape(c, ggml_div(c, g, magnitude), ops.to_planes(logits));
    return {ops.from_planes(direction), ops.from_planes(magnitude)};
}

Image rescaled(Operations& ops, Image x, Image magnitude) {
    return ops.from_planes(ggml_mul(ops.context(), ops.to_planes(x), ops.to_planes(magnitude)));
}

}  // namespace adm
