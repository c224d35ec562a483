#include "operations/operations.h"

namespace adm {

Shape Conv::result(const Shape& input) const {
    const auto side = [&](Index length) { return (length + padding + size / 2 - size) / stride + 1; };
    return {input.batch, side(input.height), side(input.width), outputs};
}

ggml_tensor* Operations::schedule(ggml_tensor* node) const {
    ggml_build_forward_expand(graph_, node);
    return node;
}

Image Operations::silu(Image x) { return from_planes(ggml_silu(context_, to_planes(x))); }

Image Operations::lookup(ggml_tensor* labels, const Layer& layer, Index classes, Index channels) {
    ggml_tensor* table = weights_->kernel(layer.weight(), {classes, 1, channels});
    ggml_tensor* rows = ggml_get_rows(context_, table, labels);
    return from_planes(ggml_reshape_4d(context_, rows, 1, 1, channels, labels->ne[0]));
}

}  // namespace adm
