#include "operations/operations.h"

#include <tuple>

namespace adm {

Shape Conv::result(const Shape& input) const {
    const auto side = [&](Index length) {
        return (length + padding + size / 2 - size) / stride + 1;
    };
    return {input.batch, side(input.height), side(input.width), outputs};
}

ggml_tensor* channel_slice(ggml_context* context, ggml_tensor* planes, Range channels) {
    const auto& [ne, nb] = std::tie(planes->ne, planes->nb);
    return ggml_cont(context, ggml_view_4d(context, planes, ne[0], ne[1], channels.count, ne[3],
                                           nb[1], nb[2], nb[3], channels.first * nb[2]));
}

Image Operations::silu(Image x) { return from_planes(ggml_silu(context_, to_planes(x))); }

ggml_tensor* Operations::schedule(ggml_tensor* node) const {
    ggml_build_forward_expand(graph_, node);
    return node;
}

ggml_tensor* Operations::on_even_positions(ggml_tensor* g, Index pixel_floats, Index width) const {
    for (const Index run : {pixel_floats, 2 * pixel_floats * width}) {
        g = ggml_reshape_2d(context_, g, run, ggml_nelements(g) / run);
        g = ggml_pad(context_, g, static_cast<int>(run), 0, 0, 0);
    }
    return g;
}

}  // namespace adm
