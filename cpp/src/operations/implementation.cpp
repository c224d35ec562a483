#include "operations/implementation.h"

namespace adm {

ggml_tensor* product(ggml_context* context, ggml_tensor* a, ggml_tensor* b) {
    ggml_tensor* result = ggml_mul_mat(context, a, b);
    ggml_prec_set_acc(result, GGML_PREC_F32);
    return result;
}

ggml_tensor* part_of(ggml_context* context, ggml_tensor* tensor, int axis, Range range) {
    std::array ne = std::to_array(tensor->ne);
    const std::array nb = std::to_array(tensor->nb);
    ne.at(axis) = range.count;
    return ggml_cont(context, ggml_view_4d(context, tensor, ne[0], ne[1], ne[2], ne[3], nb[1],
                                           nb[2], nb[3], range.first * nb.at(axis)));
}

ggml_tensor* Implementation::schedule(ggml_tensor* node) const {
    ggml_build_forward_expand(graph_, node);
    return node;
}

ggml_tensor* Implementation::spread_rows(ggml_tensor* x, Index pixel_floats, Index width,
                                         int parity) const {
    for (const Index run : {pixel_floats, 2 * pixel_floats * width}) {
        const auto zeros = static_cast<int>(run);
        x = ggml_reshape_2d(context_, x, run, ggml_nelements(x) / run);
        x = ggml_pad_ext(context_, x, parity * zeros, (1 - parity) * zeros, 0, 0, 0, 0, 0, 0);
    }
    return x;
}

}  // namespace adm
