// The operations on vectors and tokens, which all implementations share.
#include "operations/implementation.h"

namespace adm {
namespace {

// The sum of the direction's magnitudes. Gradients shrink by about 1e5 on their way to a 512-pixel
// image, and this keeps both ends within f16's normal range.
constexpr float direction_size = 1024;

}  // namespace

Image Implementation::silu(Image x) { return from_planes(ggml_silu(context(), to_planes(x))); }

Image Implementation::lookup(ggml_tensor* labels, const Layer& layer, Index classes,
                             Index channels) {
    ggml_context* c = context();
    ggml_tensor* table = weights().filter(layer.weight(), {classes, 1, channels});
    ggml_tensor* rows = ggml_get_rows(c, ggml_reshape_2d(c, table, channels, classes), labels);
    return from_planes(ggml_reshape_4d(c, rows, 1, 1, channels, labels->ne[0]));
}

Image Implementation::relu(Image x) { return from_planes(ggml_relu(context(), to_planes(x))); }

Image Implementation::relu_backward(Image g, Image x) {
    ggml_context* c = context();
    return from_planes(ggml_mul(c, to_planes(g), ggml_step(c, to_planes(x))));
}

Image Implementation::tokens(Image x, const Layer& positions) {
    ggml_context* c = context();
    const Shape& shape = x.shape;
    const Index count = 1 + shape.pixels();
    ggml_tensor* pixels =
        ggml_reshape_4d(c, to_planes(x), shape.pixels(), 1, shape.channels, shape.batch);
    ggml_tensor* table = weights().filter(positions.weight(), {count, 1, shape.channels});
    table = ggml_cont(
        c, ggml_transpose(
               c, ggml_cast(c, ggml_reshape_2d(c, table, shape.channels, count), GGML_TYPE_F32)));
    return from_planes(ggml_add(c, ggml_concat(c, ggml_mean(c, pixels), pixels, 0),
                                ggml_reshape_3d(c, table, count, 1, shape.channels)));
}

Image Implementation::tokens_backward(Image g, const Shape& x) {
    ggml_tensor* pixels =
        ggml_reshape_4d(context(), part_of(context(), to_planes(g), 0, {1, x.pixels()}), x.width,
                        x.height, x.channels, x.batch);
    return scale_add(first_token(g), 1 / static_cast<float>(x.pixels()), x, from_planes(pixels));
}

Image Implementation::first_token(Image x) {
    return from_planes(part_of(context(), to_planes(x), 0, {0, 1}));
}

Image Implementation::first_token_backward(Image g, const Shape& x) {
    return from_planes(ggml_pad(context(), to_planes(g), static_cast<int>(x.width - 1), 0, 0, 0));
}

Implementation::FactoredGradient Implementation::log_softmax_backward(Image logits, Image one_hot) {
    ggml_context* c = context();
    const auto rows = [&](Image x) {
        return ggml_reshape_4d(c, to_planes(x), x.shape.channels, 1, 1, x.shape.batch);
    };
    ggml_tensor* g = ggml_sub(c, rows(one_hot), ggml_soft_max(c, rows(logits)));
    ggml_tensor* magnitude =
        ggml_scale_bias(c, ggml_sum_rows(c, ggml_abs(c, g)), 1 / direction_size, 1e-30F);
    ggml_tensor* direction = ggml_reshape(c, ggml_div(c, g, magnitude), to_planes(logits));
    return {from_planes(direction), from_planes(magnitude)};
}

Image Implementation::rescaled(Image x, Image magnitude) {
    return from_planes(ggml_mul(context(), to_planes(x), to_planes(magnitude)));
}

}  // namespace adm
