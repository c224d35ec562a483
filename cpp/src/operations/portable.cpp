// The operations in stock ggml, on planes. Shapes in comments are in ggml's order: [W, H, C, N].
#include <cmath>
#include <vector>

#include "operations/folded_norm.h"
#include "operations/implementation.h"

namespace adm {
namespace {

class Portable final : public Implementation {
public:
    Portable(ggml_context* context, ggml_cgraph* graph, Weights& weights, const Backend& backend)
        : Implementation(context, graph, weights), backend_(&backend), folded_(context, backend) {}

    Image from_planes(ggml_tensor* planes) override { return remember({planes}); }

    ggml_tensor* to_planes(Image x) override {
        Value& value = values_[x.id];
        if (value.offset != nullptr) value = {ggml_add(context(), value.planes, value.offset)};
        return value.planes;
    }

    Image conv(Image x, const Layer& layer, const Conv& options) override {
        const FilterShape shape{options.outputs, options.size, x.shape.channels};
        ggml_tensor* filter = weights().filter(layer.weight(), shape);
        // A larger filter also sees the padding, which has no offset.
        const Value in =
            options.size == 1 && x.shape.pixels() > 1 ? values_[x.id] : Value{to_planes(x)};
        Value y{convolve(in.planes, filter, options), per_channel(layer.bias(), options.outputs)};
        if (backend_->is_gpu() && in.planes->op == GGML_OP_NONE && options.size > 1) {
            // A GPU rounds operands to f16, which would lose the faint noise on a clean picture.
            ggml_context* c = context();
            ggml_tensor* rounded =
                ggml_cast(c, ggml_cast(c, in.planes, GGML_TYPE_F16), GGML_TYPE_F32);
            y.planes = ggml_add(c, convolve(rounded, filter, options),
                                convolve(ggml_sub(c, in.planes, rounded), filter, options));
        }
        if (in.offset != nullptr) y.offset = plus(y.offset, convolve(in.offset, filter, options));
        const Addend addend = scaled_addend(options);
        if (!addend) return remember(y);
        if (addend->shape.pixels() == 1)
            return remember({y.planes, plus(y.offset, to_planes(*addend))});
        const Value other = values_[addend->id];
        return remember({plus(y.planes, other.planes), plus(y.offset, other.offset)});
    }

    Image conv_backward(Image g, const Layer& layer, FilterShape shape, Addend addend) override {
        ggml_tensor* filter = weights().filter(layer.weight(), shape, Direction::backward);
        return sum(convolve(to_planes(g), filter, {shape.inputs, shape.size}), addend);
    }

    Image norm(Image x, const Layer& layer, const Norm& options) override {
        const auto [planes, offset] = values_[x.id];
        ggml_tensor* y = folded_.suits(x.shape)
                             ? folded_.apply(planes, offset, options, terms_of(x, layer, options))
                             : normalised(x, layer, options).result;
        return from_planes(options.silu ? ggml_silu(context(), y) : y);
    }

    // With n the normalised input and u its gradient: (u - mean(u) - n mean(u n)) / deviation.
    Image norm_backward(Image g, Image x, const Layer& layer, const Norm& options,
                        Addend addend) override {
        ggml_context* c = context();
        const auto [n, gain, y] = normalised(x, layer, options);
        ggml_tensor* u = options.silu ? ggml_silu_back(c, to_planes(g), y) : to_planes(g);
        u = ggml_reshape(c, ggml_mul(c, u, gain), n);
        u = ggml_sub(c, ggml_sub(c, u, ggml_mean(c, u)),
                     ggml_mul(c, n, ggml_mean(c, ggml_mul(c, u, n))));
        ggml_tensor* groups = ggml_reshape(c, to_planes(x), n);
        ggml_tensor* variance =
            ggml_mean(c, ggml_sqr(c, ggml_sub(c, groups, ggml_mean(c, groups))));
        u = ggml_div(c, u, ggml_sqrt(c, ggml_scale_bias(c, variance, 1, options.epsilon)));
        return sum(ggml_reshape(c, u, to_planes(x)), addend);
    }

    Image attention(Image qkv, Index heads) override {
        const Heads parts = split_heads(qkv, heads);
        ggml_tensor* y = flash_attention(parts);
        if (y == nullptr)
            y = product(context(), attention_weights(parts.q, parts.k, parts.scale),
                        ggml_cont(context(), parts.v));
        return from_planes(merge_heads(y, qkv.shape));
    }

    // P is [key, query]. dS = scale P (dP - sum over keys of P dP).
    Image attention_backward(Image g, Image qkv, Index heads) override {
        ggml_context* c = context();
        const auto [q, k, v, scale] = split_heads(qkv, heads);
        ggml_tensor* p = attention_weights(q, k, scale);
        ggml_tensor* out = ggml_reshape(c, to_planes(g), v);
        ggml_tensor* dp = product(c, transposed(v), transposed(out));
        ggml_tensor* centred = ggml_sub(c, dp, ggml_sum_rows(c, ggml_mul(c, p, dp)));
        ggml_tensor* ds = ggml_scale(c, ggml_mul(c, p, centred), scale);
        ggml_tensor* dq = merge_heads(product(c, ds, ggml_cont(c, k)), qkv.shape);
        ggml_tensor* dk = merge_heads(product(c, transposed(ds), ggml_cont(c, q)), qkv.shape);
        ggml_tensor* dv = merge_heads(product(c, transposed(p), out), qkv.shape);
        return from_planes(ggml_concat(c, ggml_concat(c, dq, dk, 2), dv, 2));
    }

    Image downsample(Image x) override {
        const auto [planes, offset] = values_[x.id];
        return remember(
            {ggml_pool_2d(context(), planes, GGML_OP_POOL_AVG, 2, 2, 2, 2, 0, 0), offset});
    }

    Image mean(Image x) override {
        const Shape& shape = x.shape;
        return from_planes(
            ggml_mean(context(), ggml_reshape_4d(context(), to_planes(x), shape.pixels(), 1,
                                                 shape.channels, shape.batch)));
    }

    Image scale_add(Image x, float factor, const Shape& shape, Addend addend) override {
        ggml_context* c = context();
        ggml_tensor* y = factor == 1 ? to_planes(x) : ggml_scale(c, to_planes(x), factor);
        if (addend) return from_planes(ggml_add(c, to_planes(*addend), y));
        if (x.shape == shape) return from_planes(y);
        return from_planes(
            ggml_repeat_4d(c, y, shape.width, shape.height, shape.channels, shape.batch));
    }

    Image slice(Image x, Range channels) override {
        return from_planes(part_of(context(), to_planes(x), 2, channels));
    }

    Image spread(Image x, int parity) override {
        const auto [batch, height, width, channels] = x.shape;
        return from_planes(ggml_reshape_4d(context(), spread_rows(to_planes(x), 1, width, parity),
                                           2 * width, 2 * height, channels, batch));
    }

    Image upsample(Image x) override {
        const auto [planes, offset] = values_[x.id];
        return remember({ggml_upscale(context(), planes, 2, GGML_SCALE_MODE_NEAREST), offset});
    }

    Image concat(Image first, Image second) override {
        const Value a = values_[first.id];
        const Value b = values_[second.id];
        if (a.offset == nullptr || b.offset == nullptr || a.offset->ne[3] != b.offset->ne[3])
            return from_planes(ggml_concat(context(), to_planes(first), to_planes(second), 2));
        return remember({ggml_concat(context(), a.planes, b.planes, 2),
                         ggml_concat(context(), a.offset, b.offset, 2)});
    }

private:
    // Biases are summed among themselves, and added to the planes only if no norm takes them in.
    struct Value {
        ggml_tensor* planes;
        ggml_tensor* offset = nullptr;  // [1, 1, C, N], or [1, 1, C, 1] for the whole batch
    };
    struct Normalised {
        ggml_tensor* groups;  // before the gain and bias
        ggml_tensor* gain;    // with any modulation
        ggml_tensor* result;  // before SiLU
    };
    struct Heads {
        ggml_tensor* q;  // views: [pixel, channel, head, N]
        ggml_tensor* k;
        ggml_tensor* v;
        float scale;
    };

    Image remember(Value value) {
        schedule(value.planes);
        values_.push_back(value);
        return {shape_of_planes(value.planes), values_.size() - 1};
    }

    // Either may be the one that is broadcast, and `b` may be null.
    ggml_tensor* plus(ggml_tensor* a, ggml_tensor* b) {
        if (b == nullptr) return a;
        return ggml_can_repeat(b, a) ? ggml_add(context(), a, b) : ggml_add(context(), b, a);
    }

    Image sum(ggml_tensor* planes, Addend addend) {
        return from_planes(addend ? ggml_add(context(), planes, to_planes(*addend)) : planes);
    }

    ggml_tensor* convolve(ggml_tensor* planes, ggml_tensor* filter, const Conv& options) {
        ggml_context* c = context();
        const auto [batch, height, width, outputs] = options.result(shape_of_planes(planes));
        if (options.size == 1 && height * width == 1) {
            ggml_tensor* matrix = ggml_reshape_2d(c, filter, filter->ne[2], outputs);
            return ggml_reshape_4d(
                c, product(c, matrix, ggml_reshape_2d(c, planes, matrix->ne[0], batch)), 1, 1,
                outputs, batch);
        }
        const auto padding = static_cast<int>(options.padding);
        const auto stride = static_cast<int>(options.stride);
        const int far_padding = static_cast<int>(options.size / 2) - padding;
        if (far_padding > 0) planes = ggml_pad(c, planes, far_padding, far_padding, 0, 0);
        return ggml_conv_2d_direct(c, filter, planes, stride, stride, padding, padding, 1, 1);
    }

    // Null where the back end lacks it, as CUDA does for heads of 32 or 192 channels. It rounds
    // keys and values to f16.
    ggml_tensor* flash_attention(const Heads& heads) {
        if (!backend_->short_cuts().flash_attention) return nullptr;
        ggml_context* c = context();
        const auto half = [&](ggml_tensor* t) {
            return ggml_cast(c, ggml_transpose(c, t), GGML_TYPE_F16);
        };
        ggml_tensor* y = ggml_flash_attn_ext(c, transposed(heads.q), half(heads.k), half(heads.v),
                                             nullptr, heads.scale, 0, 0);
        ggml_prec_set_acc(y, GGML_PREC_F32);
        return backend_->supports(y) ? ggml_cont(c, ggml_permute(c, y, 1, 2, 0, 3)) : nullptr;
    }

    ChannelTerms terms_of(Image x, const Layer& layer, const Norm& options) {
        ggml_context* c = context();
        const Index channels = x.shape.channels;
        ggml_tensor* gain = per_channel(layer.weight(), channels);
        ggml_tensor* bias = per_channel(layer.bias(), channels);
        if (options.modulation) {
            ggml_tensor* modulation = to_planes(*options.modulation);
            ggml_tensor* factor =
                ggml_scale_bias(c, part_of(c, modulation, 2, {0, channels}), 1, 1);
            gain = ggml_mul(c, factor, gain);
            bias = ggml_add(c, ggml_mul(c, factor, bias),
                            part_of(c, modulation, 2, {channels, channels}));
        }
        return {gain, bias};
    }

    Normalised normalised(Image x, const Layer& layer, const Norm& options) {
        ggml_context* c = context();
        const auto [gain, bias] = terms_of(x, layer, options);
        ggml_tensor* plain =
            ggml_group_norm(c, to_planes(x), static_cast<int>(options.groups), options.epsilon);
        const Index groups = options.groups * x.shape.batch;
        return {ggml_reshape_2d(c, plain, x.shape.size() / groups, groups), gain,
                ggml_add(c, ggml_mul(c, plain, gain), bias)};
    }

    Heads split_heads(Image qkv, Index heads) {
        const Shape& shape = qkv.shape;
        const Index channels = shape.channels / 3;
        const Index width = channels / heads;
        ggml_tensor* all = to_planes(qkv);
        const size_t plane = all->nb[2];
        const auto part = [&](Index index) {
            return ggml_view_4d(context(), all, shape.pixels(), width, heads, shape.batch, plane,
                                width * plane, all->nb[3], index * channels * plane);
        };
        return {part(0), part(1), part(2), 1 / std::sqrt(static_cast<float>(width))};
    }

    ggml_tensor* merge_heads(ggml_tensor* heads, const Shape& qkv) {
        return ggml_reshape_4d(context(), heads, qkv.width, qkv.height, qkv.channels / 3,
                               qkv.batch);
    }

    ggml_tensor* attention_weights(ggml_tensor* q, ggml_tensor* k, float scale) {
        // Also keeps ggml's count of their bytes from overflowing.
        require_memory(std::pow(q->ne[0], 2) * static_cast<double>(q->ne[2] * q->ne[3] * 4),
                       backend_->memory().total, "attention's scores",
                       "use a smaller batch or image");
        ggml_tensor* scores = product(context(), transposed(k), transposed(q));
        return ggml_soft_max_ext(context(), scores, nullptr, scale, 0);
    }

    ggml_tensor* per_channel(const std::string& name, Index channels) {
        return ggml_reshape_3d(context(), weights().vector(name, channels), 1, 1, channels);
    }

    ggml_tensor* transposed(ggml_tensor* t) {
        return ggml_cont(context(), ggml_transpose(context(), t));
    }

    const Backend* backend_;
    FoldedNorm folded_;
    std::vector<Value> values_;
};

}  // namespace

std::unique_ptr<Implementation> portable_operations(ggml_context* context, ggml_cgraph* graph,
                                                    Weights& weights, const Backend& backend) {
    return std::make_unique<Portable>(context, graph, weights, backend);
}

}  // namespace adm
