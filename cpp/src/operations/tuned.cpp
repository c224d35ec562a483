// The operations on our CPU kernels. Tensors are flat, and hold [batch][height][width][channels].
#include <array>
#include <map>
#include <vector>

#include "kernels/attention.h"
#include "kernels/attention_gradient.h"
#include "kernels/direct_conv.h"
#include "kernels/group_norm.h"
#include "kernels/norm_gradient.h"
#include "kernels/winograd_conv.h"
#include "operations/deferring.h"
#include "operations/stage_nodes.h"

namespace adm {
namespace {

const float* floats(const ggml_tensor* tensor) {
    return tensor != nullptr ? static_cast<const float*>(tensor->data) : nullptr;
}

double product_flops(const Shape& result, Index depth) {
    return 2 * static_cast<double>(result.size()) * static_cast<double>(depth);
}

std::vector<ggml_tensor*> reads(const Value& value, std::vector<ggml_tensor*> others = {}) {
    others.insert(others.end(), {value.parts[0].tensor, value.parts[1].tensor, value.affine});
    return others;
}

Source source_of(const Value& value) {
    const auto& [first, second] = value.parts;
    return {.shape = value.shape,
            .parts = {{{floats(first.tensor), first.channels},
                       {floats(second.tensor), second.channels}}},
            .affine = floats(value.affine),
            .silu = value.silu,
            .enlarged = value.enlarged};
}

class Tuned final : public Deferring {
public:
    Tuned(ggml_context* context, ggml_cgraph* graph, Weights& weights, Machine machine)
        : Deferring(context, graph, weights), machine_(machine), nodes_(context, machine.threads) {}

    void run(const Backend& backend, const KeepGoing& keep_going) override {
        nodes_.with_threads([&] { backend.compute(graph(), keep_going); }, keep_going);
    }
    std::vector<Timing> timings() const override { return nodes_.timings(); }

    Image from_planes(ggml_tensor* planes) override {
        const Shape shape = shape_of_planes(planes);
        return stored(shape, transposed(planes, shape.pixels(), shape.channels));
    }

    ggml_tensor* to_planes(Image x) override {
        const auto [batch, height, width, channels] = x.shape;
        ggml_tensor* planes = transposed(written(x), channels, x.shape.pixels());
        return ggml_reshape_4d(context(), planes, width, height, channels, batch);
    }

    Image conv(Image x, const Layer& layer, const Conv& options) override {
        const KernelShape shape{options.outputs, options.size, x.shape.channels};
        return convolve(x, weights().packed_kernel(layer.weight(), shape, Direction::forward),
                        weights().vector(layer.bias(), options.outputs), options);
    }

    Image conv_backward(Image g, const Shape& x, const Layer& layer, const Conv& options) override {
        const KernelShape shape{options.outputs, options.size, x.channels};
        if (options.stride == 2) {
            ggml_tensor* spread = on_even_positions(written(g), options.outputs, g.shape.width);
            g = stored({x.batch, x.height, x.width, options.outputs}, schedule(spread));
        }
        return convolve(g, weights().packed_kernel(layer.weight(), shape, Direction::backward),
                        nullptr, {x.channels, options.size});
    }

    Image norm_backward(Image g, Image x, const Layer& layer, const Norm& options,
                        std::optional<Image> addend) override {
        const NormGradient kernel(*machine_.simd, x.shape, options.silu);
        ggml_tensor* in = written(x);
        ggml_tensor* terms = norm_terms(x, layer, options);
        nodes_.begin("norm backward", x.shape);
        const Value gradient = value_of(g);
        const Value extra = addend ? value_of(*addend) : Value{};
        const auto operands = [=] {
            return NormGradient::Operands{source_of(gradient), floats(in), floats(terms)};
        };
        ggml_tensor* sums =
            stage(kernel.plan_pixels(), kernel.sums_floats(), reads(gradient, {in, terms}),
                  [=](Index task, float* scratch, float* out) {
                      kernel.run_sums(operands(), task, scratch, out);
                  });
        ggml_tensor* corrections =
            stage(plan_norm_terms(x.shape), kernel.corrections_floats(), {terms, sums},
                  [=](Index task, float* /*scratch*/, float* out) {
                      kernel.run_corrections(floats(terms), floats(sums), task, out);
                  });
        return image_stage(x.shape, kernel.plan_pixels(),
                           reads(extra, reads(gradient, {in, terms, corrections})),
                           [=](Index task, float* scratch, float* out) {
                               const Source added = source_of(extra);
                               kernel.run(operands(), floats(corrections),
                                          addend ? &added : nullptr, task, scratch, out);
                           });
    }

    Image attention(Image qkv, Index heads) override {
        Shape shape = qkv.shape;
        shape.channels /= 3;
        const Attention kernel(machine_, shape, heads);
        ggml_tensor* in = written(qkv);
        nodes_.begin("attention", shape, 2 * product_flops(shape, shape.pixels()));
        ggml_tensor* packed = stage(kernel.plan_packing(), kernel.packed_floats(), {in},
                                    [=](Index task, float* /*scratch*/, float* out) {
                                        kernel.run_packing(floats(in), task, out);
                                    });
        return image_stage(shape, kernel.plan(), {in, packed},
                           [=](Index task, float* scratch, float* out) {
                               kernel.run(floats(in), floats(packed), task, scratch, out);
                           });
    }

    Image attention_backward(Image g, Image qkv, Index heads) override {
        const AttentionGradient kernel(*machine_.simd, g.shape, heads);
        ggml_tensor* in = written(qkv);
        ggml_tensor* gradient = written(g);
        nodes_.begin("attention backward", g.shape, 5 * product_flops(g.shape, g.shape.pixels()));
        ggml_tensor* packed =
            stage(kernel.plan_packing(), kernel.packed_floats(), {in, gradient},
                  [=](Index task, float* /*scratch*/, float* out) {
                      kernel.run_packing({floats(in), floats(gradient)}, task, out);
                  });
        const auto operands = [=] {
            return AttentionGradient::Operands{floats(in), floats(gradient), floats(packed)};
        };
        ggml_tensor* by_query =
            stage(kernel.plan(), kernel.by_query_floats(), {in, gradient, packed},
                  [=](Index task, float* scratch, float* out) {
                      kernel.run_queries(operands(), task, scratch, out);
                  });
        return image_stage(qkv.shape, kernel.plan(), {in, gradient, packed, by_query},
                           [=](Index task, float* scratch, float* out) {
                               kernel.run_keys(operands(), floats(by_query), task, scratch, out);
                           });
    }

    Image downsample(Image x) override {
        const Value in = value_of(x);
        const Shape shape{x.shape.batch, x.shape.height / 2, x.shape.width / 2, x.shape.channels};
        nodes_.begin("pool", x.shape);
        return image_stage(shape, plan_average_pool(x.shape), reads(in),
                           [=, simd = machine_.simd](Index task, float* scratch, float* out) {
                               run_average_pool(*simd, source_of(in), task, scratch, out);
                           });
    }

    Image downsample_backward(Image g) override {
        return upsample(stored(g.shape, schedule(ggml_scale(context(), by_pixel(g), 0.25F))));
    }

    Image mean(Image x) override {
        const Shape shape = x.shape;
        ggml_tensor* in = written(x);
        nodes_.begin("pool", shape);
        ggml_tensor* moments = moments_of(shape, {in, shape.channels});
        return image_stage({shape.batch, 1, 1, shape.channels}, {shape.batch, 0}, {moments},
                           [=](Index image, float* /*scratch*/, float* out) {
                               run_channel_means(shape, floats(moments), image, out);
                           });
    }

    Image mean_backward(Image g, const Shape& x, std::optional<Image> addend) override {
        ggml_context* c = context();
        ggml_tensor* share = ggml_scale(c, by_pixel(g), 1 / static_cast<float>(x.pixels()));
        return stored(
            x, schedule(addend ? ggml_add(c, by_pixel(*addend), share)
                               : ggml_repeat_4d(c, share, x.channels, x.pixels(), x.batch, 1)));
    }

private:
    Image convolve(Image x, const PackedWeights& kernel, ggml_tensor* bias, const Conv& options) {
        const ConvGeometry geometry{x.shape, options.result(x.shape), options.size, options.stride,
                                    options.padding};
        ggml_tensor* addend = options.addend ? written(*options.addend) : nullptr;
        const bool per_image = options.addend && options.addend->shape != geometry.output;
        const Value in = value_of(x);
        const auto operands = [=, packed = &kernel](float* out) {
            return ConvOperands{.source = source_of(in),
                                .weights = packed,
                                .bias = floats(bias),
                                .image_bias = per_image ? floats(addend) : nullptr,
                                .residual = per_image ? nullptr : floats(addend),
                                .output = out};
        };

        const char* small_kind = x.shape.pixels() == 1 ? "linear" : "conv 1x1";
        nodes_.begin(
            options.size == 1 ? small_kind : "conv 3x3", geometry.output,
            product_flops(geometry.output, options.size * options.size * x.shape.channels));
        if (!WinogradConv::handles(geometry)) {
            const DirectConv direct(machine_, geometry);
            return image_stage(geometry.output, direct.plan(), reads(in, {addend}),
                               [=](Index task, float* scratch, float* out) {
                                   direct.run(operands(out), task, scratch);
                               });
        }
        const WinogradConv winograd(machine_, geometry);
        ggml_tensor* shared = stage(winograd.plan_shared(), winograd.shared_floats(), reads(in),
                                    [=](Index task, float* scratch, float* out) {
                                        winograd.run_shared(operands(nullptr), task, scratch, out);
                                    });
        return image_stage(geometry.output, winograd.plan(), reads(in, {addend, shared}),
                           [=](Index task, float* scratch, float* out) {
                               winograd.run(operands(out), floats(shared), task, scratch);
                           });
    }

    ggml_tensor* norm_terms(Image x, const Layer& layer, const Norm& options) override {
        const Shape shape = x.shape;
        const auto parts = value_of(x).parts;
        nodes_.begin("norm", shape);
        const std::array<ggml_tensor*, 2> moments{moments_of(shape, parts[0]),
                                                  moments_of(shape, parts[1])};
        ggml_tensor* gain = weights().vector(layer.weight(), shape.channels);
        ggml_tensor* bias = weights().vector(layer.bias(), shape.channels);
        ggml_tensor* modulation = options.modulation ? written(*options.modulation) : nullptr;
        const float epsilon = options.epsilon;
        return stage(plan_norm_terms(shape), shape.batch * norm_term_count * shape.channels,
                     {moments[0], moments[1], modulation},
                     [=](Index task, float* /*scratch*/, float* out) {
                         run_norm_terms({.shape = shape,
                                         .parts = {{{floats(moments[0]), parts[0].channels},
                                                    {floats(moments[1]), parts[1].channels}}},
                                         .gain = floats(gain),
                                         .bias = floats(bias),
                                         .modulation = floats(modulation),
                                         .epsilon = epsilon},
                                        task, out);
                     });
    }

    // For stock operations: [channels, pixels, batch].
    ggml_tensor* by_pixel(Image x) {
        return ggml_reshape_3d(context(), written(x), x.shape.channels, x.shape.pixels(),
                               x.shape.batch);
    }

    ggml_tensor* stage(Stage plan, Index size, std::vector<ggml_tensor*> inputs,
                       StageNodes::Task task) {
        return schedule(nodes_.add(plan, size, std::move(inputs), std::move(task)));
    }

    Image image_stage(const Shape& shape, Stage plan, std::vector<ggml_tensor*> inputs,
                      StageNodes::Task task) {
        return stored(shape, stage(plan, shape.size(), std::move(inputs), std::move(task)));
    }

    Image copy(Image x) override {
        const Value in = value_of(x);
        nodes_.begin("copy", x.shape);
        return image_stage(x.shape, plan_copy(x.shape), reads(in),
                           [=, simd = machine_.simd](Index task, float* /*scratch*/, float* out) {
                               run_copy(*simd, source_of(in), task, out);
                           });
    }

    ggml_tensor* moments_of(Shape shape, Value::Part part) {
        if (part.tensor == nullptr) return nullptr;
        ggml_tensor*& moments = moments_[part.tensor];
        if (moments == nullptr) {
            shape.channels = part.channels;
            moments = stage(plan_moments(shape), moments_floats(shape), {part.tensor},
                            [=, simd = machine_.simd](Index task, float* /*scratch*/, float* out) {
                                run_moments(*simd, shape, floats(part.tensor), task, out);
                            });
        }
        return moments;
    }

    // Swaps the two inner axes of [batch][rows][columns].
    ggml_tensor* transposed(ggml_tensor* tensor, Index columns, Index rows) {
        if (columns == 1 || rows == 1) return schedule(tensor);
        ggml_context* c = context();
        const Index batch = ggml_nelements(tensor) / (columns * rows);
        return schedule(
            ggml_cont(c, ggml_transpose(c, ggml_reshape_3d(c, tensor, columns, rows, batch))));
    }

    Machine machine_;
    StageNodes nodes_;
    std::map<ggml_tensor*, ggml_tensor*> moments_;
};

}  // namespace

std::unique_ptr<Operations> tuned_operations(ggml_context* context, ggml_cgraph* graph,
                                             Weights& weights, Machine machine) {
    return std::make_unique<Tuned>(context, graph, weights, machine);
}

}  // namespace adm
