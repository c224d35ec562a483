// What an implementation of the operations supplies besides them: its way in and out of a ggml
// graph, and the pieces from which operations/recording.h makes gradients.
#pragma once

#include <vector>

#include "operations/operations.h"
#include "operations/timing.h"
#include "weights/weights.h"

namespace adm {

class Implementation : public Operations {
public:
    Implementation(ggml_context* context, ggml_cgraph* graph, Weights& weights)
        : context_(context), graph_(graph), weights_(&weights) {}

    // "Planes" are contiguous floats in PyTorch's order, which ggml writes [W, H, C, N].
    virtual Image from_planes(ggml_tensor* planes) = 0;
    virtual ggml_tensor* to_planes(Image x) = 0;

    // `nodes` is the graph, or a stretch of it.
    virtual void run(ggml_cgraph* nodes, const Backend& backend, const KeepGoing& keep_going) {
        backend.compute(nodes, keep_going);
    }
    // Where the latest run's time went. Only the tuned operations keep count.
    virtual std::vector<Timing> timings() const { return {}; }

    // Each *_backward takes `g`, the gradient of its forward twin's result, and that twin's
    // arguments. It gives the gradient of the twin's input, plus `addend` if there is one.
    using Addend = std::optional<Image>;
    // Of a stride of 1 and the usual padding.
    virtual Image conv_backward(Image g, const Layer& layer, FilterShape filter, Addend addend) = 0;
    virtual Image norm_backward(Image g, Image x, const Layer& layer, const Norm& options,
                                Addend addend) = 0;
    virtual Image attention_backward(Image g, Image qkv, Index heads) = 0;
    // factor * x + addend. An `x` of one pixel serves for all of `shape`.
    virtual Image scale_add(Image x, float factor, const Shape& shape, Addend addend) = 0;
    virtual Image slice(Image x, Range channels) = 0;
    // Twice the size: the pixels in the rows and columns of this parity, and zeros elsewhere.
    virtual Image spread(Image x, int parity) = 0;

    // The rest work on vectors and on a classifier's few tokens. They take no time to speak of, so
    // small.cpp has them for all implementations, in stock ggml on planes.
    Image relu(Image x) final;
    Image tokens(Image x, const Layer& positions) final;
    Image first_token(Image x) final;
    virtual Image silu(Image x);
    // Rows of a table [classes][channels], chosen by int32 labels.
    Image lookup(ggml_tensor* labels, const Layer& layer, Index classes, Index channels);
    Image relu_backward(Image g, Image x);
    Image tokens_backward(Image g, const Shape& x);
    Image first_token_backward(Image g, const Shape& x);

    // The gradient of the log probability of the class that `one_hot` marks, as `direction` times
    // `magnitude`. A confident classifier's gradient would underflow on its way back, above all
    // where a device multiplies in f16; so the direction alone is carried back, at a fixed size.
    struct FactoredGradient {
        Image direction;
        Image magnitude;  // one number for each image
    };
    FactoredGradient log_softmax_backward(Image logits, Image one_hot);
    Image rescaled(Image x, Image magnitude);

protected:
    ggml_context* context() const { return context_; }
    Weights& weights() const { return *weights_; }
    Addend scaled_addend(const Conv& options) {
        if (!options.addend || options.addend_scale == 1) return options.addend;
        return scale_add(*options.addend, options.addend_scale, options.addend->shape, {});
    }
    // Nodes run in the order in which they are scheduled.
    ggml_tensor* schedule(ggml_tensor* node) const;
    // spread() for [rows][width][pixel_floats].
    ggml_tensor* spread_rows(ggml_tensor* x, Index pixel_floats, Index width, int parity) const;

private:
    ggml_context* context_;
    ggml_cgraph* graph_;
    Weights* weights_;
};

inline Shape shape_of_planes(const ggml_tensor* planes) {
    return {planes->ne[3], planes->ne[1], planes->ne[0], planes->ne[2]};
}

// ggml_mul_mat, with sums in f32, where a GPU would otherwise use f16.
ggml_tensor* product(ggml_context* context, ggml_tensor* a, ggml_tensor* b);

// Part of one of ggml's axes, made contiguous.
ggml_tensor* part_of(ggml_context* context, ggml_tensor* tensor, int axis, Range range);

}  // namespace adm
