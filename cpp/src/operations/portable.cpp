// The operations in stock ggml, on planes. Shapes in comments are in ggml's order: [W, H, C, N].
#include <cmath>
#include <vector>

#include "kernels/group_norm.h"
#include "operations/operations.h"

namespace adm {
namespace {

class Portable final : public Operations {
public:
    using Operations::Operations;

    Image from_planes(ggml_tensor* planes) override {
        values_.push_back(schedule(planes));
        return {shape_of_planes(planes), values_.size() - 1};
    }

    ggml_tensor* to_planes(Image x) override { return values_[x.id]; }

    Image conv(Image x, const Layer& layer, const Conv& options) override {
        ggml_context* c = context();
        ggml_tensor* kernel = float_kernel(layer, {options.outputs, options.size, x.shape.channels});
        ggml_tensor* planes = to_planes(x);
        const auto padding = static_cast<int>(options.padding);
        const auto stride = static_cast<int>(options.stride);
        const int far_padding = static_cast<int>(options.size / 2) - padding;
        if (far_padding > 0) planes = ggml_pad(c, planes, far_padding, far_padding, 0, 0);
        ggml_tensor* y = ggml_conv_2d_direct(c, kernel, planes, stride, stride, padding, padding, 1, 1);
        y = ggml_add(c, y, per_channel(layer.bias(), options.outputs));
        return from_planes(options.addend ? ggml_add(c, y, to_planes(*options.addend)) : y);
    }

    Image norm(Image x, const Layer& layer, const Norm& options) override {
        ggml_context* c = context();
        const auto [batch, height, width, channels] = x.shape;
        // Not ggml_group_norm, which on Metal leaves all images but the first unwritten.
        ggml_tensor* groups = ggml_reshape_2d(c, to_planes(x), x.shape.pixels() * channels / norm_groups,
                                              norm_groups * batch);
        ggml_tensor* y = ggml_reshape(c, ggml_norm(c, groups, options.epsilon), to_planes(x));
        y = ggml_mul(c, y, per_channel(layer.weight(), channels));
        y = ggml_add(c, y, per_channel(layer.bias(), channels));
        if (options.modulation) {
            ggml_tensor* scale = channel_slice(*options.modulation, 0, channels);
            ggml_tensor* shift = channel_slice(*options.modulation, channels, channels);
            y = ggml_add(c, ggml_mul(c, y, ggml_scale_bias(c, scale, 1, 1)), shift);
        }
        return from_planes(options.silu ? ggml_silu(c, y) : y);
    }

    Image attention(Image qkv, Index heads) override {
        ggml_context* c = context();
        const Shape& shape = qkv.shape;
        const Index channels = shape.channels / 3;
        const Index head_width = channels / heads;
        require_memory(std::pow(shape.pixels(), 2) * static_cast<double>(heads * shape.batch * 4),
                       "attention's scores", "use a smaller batch or image");
        const auto part = [&](Index index) {  // [pixel, channel, head, N]
            return ggml_reshape_4d(c, channel_slice(qkv, index * channels, channels), shape.pixels(),
                                   head_width, heads, shape.batch);
        };
        ggml_tensor* scores = ggml_mul_mat(c, transposed(part(1)), transposed(part(0)));
        const float scale = 1 / std::sqrt(static_cast<float>(head_width));
        ggml_tensor* y = ggml_mul_mat(c, ggml_soft_max_ext(c, scores, nullptr, scale, 0), part(2));
        return from_planes(ggml_reshape_4d(c, y, shape.width, shape.height, channels, shape.batch));
    }

    Image upsample(Image x) override {
        return from_planes(ggml_upscale(context(), to_planes(x), 2, GGML_SCALE_MODE_NEAREST));
    }

    Image downsample(Image x) override {
        return from_planes(ggml_pool_2d(context(), to_planes(x), GGML_OP_POOL_AVG, 2, 2, 2, 2, 0, 0));
    }

    Image concat(Image first, Image second) override {
        return from_planes(ggml_concat(context(), to_planes(first), to_planes(second), 2));
    }

private:
    // [size, size, inputs, outputs] in f32. ggml has no convolution for quantised kernels, and
    // with f16 ones it would round the activations too.
    ggml_tensor* float_kernel(const Layer& layer, KernelShape shape) {
        ggml_context* c = context();
        ggml_tensor* kernel = weights().kernel(layer.weight(), shape);
        if (kernel->type != GGML_TYPE_F32) kernel = ggml_cast(c, kernel, GGML_TYPE_F32);
        if (shape.size == 1) return ggml_reshape_4d(c, kernel, 1, 1, shape.inputs, shape.outputs);
        return ggml_cont(c, ggml_permute(c, kernel, 2, 0, 1, 3));
    }

    ggml_tensor* per_channel(const std::string& name, Index channels) {
        return ggml_reshape_3d(context(), weights().vector(name, channels), 1, 1, channels);
    }

    ggml_tensor* channel_slice(Image x, Index first, Index count) {
        ggml_tensor* t = to_planes(x);
        return ggml_cont(context(), ggml_view_4d(context(), t, t->ne[0], t->ne[1], count, t->ne[3],
                                                 t->nb[1], t->nb[2], t->nb[3], first * t->nb[2]));
    }

    ggml_tensor* transposed(ggml_tensor* t) { return ggml_cont(context(), ggml_transpose(context(), t)); }

    std::vector<ggml_tensor*> values_;
};

}  // namespace

std::unique_ptr<Operations> portable_operations(ggml_context* context, ggml_cgraph* graph,
                                                Weights& weights) {
    return std::make_unique<Portable>(context, graph, weights);
}

}  // namespace adm
