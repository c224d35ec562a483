// The operations on our CPU kernels. Tensors are flat, and hold [batch][height][width][channels].
#include <array>
#include <map>
#include <vector>

#include "implementations/deferring.h"
#include "implementations/implementations.h"
#include "implementations/stage_nodes.h"
#include "kernels/attention.h"
#include "kernels/attention_gradient.h"
#include "kernels/direct_conv.h"
#include "kernels/group_norm.h"
#include "kernels/norm_gradient.h"
#include "kernels/winograd_conv.h"

namespace adm {
namespace {

double product_flops(const Shape& result, Index depth) {
    return 2 * static_cast<double>(result.size()) * static_cast<double>(depth);
}

Source source_of(Reads& reads, const Value& value) {
    const auto& [first, second] = value.parts;
    return {.shape = value.shape,
            .parts = {{{reads.at(first.tensor), first.channels},
                       {reads.at(second.tensor), second.channels}}},
            .affine = reads.at(value.affine),
            .silu = value.silu,
            .enlarged = value.enlarged};
}

using std::bind_front;

// Like bind_front, for a stage's function that takes no scratch memory.
template <typename... Bound>
StageNodes::Task bare(Bound... bound) {
    return [=](Index task, float* /*scratch*/, float* out) { std::invoke(bound..., task, out); };
}

class Tuned final : public Deferring {
public:
    Tuned(ggml_context* context, ggml_cgraph* graph, Weights& weights, Machine machine)
        : Deferring(context, graph, weights), machine_(machine), nodes_(context, machine.threads) {}

    void run(ggml_cgraph* nodes, const Backend& backend, const KeepGoing& keep_going) override {
        nodes_.with_threads([&] { backend.compute(nodes, keep_going); }, keep_going);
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
        return convolve(x, layer, Direction::forward, options);
    }

    Image conv_backward(Image g, const Layer& layer, FilterShape shape, Addend addend) override {
        return convolve(g, layer, Direction::backward,
                        {.outputs = shape.inputs, .size = shape.size, .addend = addend});
    }

    Image norm_backward(Image g, Image x, const Layer& layer, const Norm& options,
                        Addend addend) override {
        const NormGradient kernel(*machine_.simd, x.shape, options.groups, options.silu);
        ggml_tensor* in = written(x);
        ggml_tensor* terms = norm_terms(x, layer, options);
        nodes_.begin("norm backward", x.shape);
        const auto operands = [=, gradient = value_of(g)](Reads& reads) {
            return NormGradient::Operands{source_of(reads, gradient), reads.at(in),
                                          reads.at(terms)};
        };
        ggml_tensor* sums = stage(kernel.plan_pixels(), kernel.sums_floats(), [=](Reads& reads) {
            return bind_front(&NormGradient::run_sums, kernel, operands(reads));
        });
        ggml_tensor* corrections = stage(plan_norm_terms(x.shape, options.groups),
                                         kernel.corrections_floats(), [=](Reads& reads) {
                                             return bare(&NormGradient::run_corrections, kernel,
                                                         reads.at(terms), reads.at(sums));
                                         });
        const Value extra = addend ? value_of(*addend) : Value{};
        return image_stage(x.shape, kernel.plan_pixels(), [=](Reads& reads) {
            return bind_front(&NormGradient::run, kernel, operands(reads), reads.at(corrections),
                              source_of(reads, extra));
        });
    }

    Image attention(Image qkv, Index heads) override {
        Shape shape = qkv.shape;
        shape.channels /= 3;
        const Attention kernel(machine_, shape, heads);
        ggml_tensor* in = written(qkv);
        nodes_.begin("attention", shape, 2 * product_flops(shape, shape.pixels()));
        ggml_tensor* packed = stage(
            kernel.plan_packing(), kernel.packed_floats(),
            [=](Reads& reads) { return bare(&Attention::run_packing, kernel, reads.at(in)); });
        return image_stage(shape, kernel.plan(), [=](Reads& reads) {
            return bind_front(&Attention::run, kernel, reads.at(in), reads.at(packed));
        });
    }

    Image attention_backward(Image g, Image qkv, Index heads) override {
        using Kernel = AttentionGradient;
        const Kernel kernel(*machine_.simd, g.shape, heads);
        const auto operands = [in = written(qkv), gradient = written(g)](Reads& reads,
                                                                         ggml_tensor* packed) {
            return Kernel::Operands{reads.at(in), reads.at(gradient), reads.at(packed)};
        };
        nodes_.begin("attention backward", g.shape, 5 * product_flops(g.shape, g.shape.pixels()));
        ggml_tensor* packed =
            stage(kernel.plan_packing(), kernel.packed_floats(), [=](Reads& reads) {
                return bare(&Kernel::run_packing, kernel, operands(reads, nullptr));
            });
        ggml_tensor* by_query = stage(kernel.plan(), kernel.by_query_floats(), [=](Reads& reads) {
            return bind_front(&Kernel::run_queries, kernel, operands(reads, packed));
        });
        return image_stage(qkv.shape, kernel.plan(), [=](Reads& reads) {
            return bind_front(&Kernel::run_keys, kernel, operands(reads, packed),
                              reads.at(by_query));
        });
    }

    Image downsample(Image x) override {
        const Shape shape{x.shape.batch, x.shape.height / 2, x.shape.width / 2, x.shape.channels};
        nodes_.begin("pool", x.shape);
        return image_stage(shape, plan_average_pool(x.shape),
                           [this, in = value_of(x)](Reads& reads) {
                               return bind_front(run_average_pool, std::cref(*machine_.simd),
                                                 source_of(reads, in));
                           });
    }

    Image mean(Image x) override {
        const Shape shape = x.shape;
        ggml_tensor* in = written(x);
        nodes_.begin("pool", shape);
        ggml_tensor* moments = moments_of(shape, {in, shape.channels});
        return image_stage(
            {shape.batch, 1, 1, shape.channels}, {shape.batch, 0},
            [=](Reads& reads) { return bare(run_channel_means, shape, reads.at(moments)); });
    }

    Image scale_add(Image x, float factor, const Shape& shape, Addend addend) override {
        ggml_context* c = context();
        ggml_tensor* y = factor == 1 ? by_pixel(x) : ggml_scale(c, by_pixel(x), factor);
        if (addend) {
            y = ggml_add(c, by_pixel(*addend), y);
        } else if (x.shape != shape) {
            y = ggml_repeat_4d(c, y, shape.channels, shape.pixels(), shape.batch, 1);
        }
        return stored(shape, schedule(y));
    }

    Image slice(Image x, Range channels) override {
        return stored({x.shape.batch, x.shape.height, x.shape.width, channels.count},
                      schedule(part_of(context(), by_pixel(x), 0, channels)));
    }

    Image spread(Image x, int parity) override {
        const auto [batch, height, width, channels] = x.shape;
        return stored({batch, 2 * height, 2 * width, channels},
                      schedule(spread_rows(written(x), channels, width, parity)));
    }

private:
    Image convolve(Image x, const Layer& layer, Direction direction, const Conv& options) {
        ConvGeometry geometry{x.shape, options.result(x.shape), options.size, options.stride,
                              options.padding};
        const bool is_winograd = WinogradConv::handles(geometry);
        const FilterShape shape{options.outputs, options.size, x.shape.channels};
        const PackedWeights& filter =
            weights().packed_filter(layer.weight(), directed(shape, direction), direction,
                                    is_winograd ? winograd_points : 1);
        ggml_tensor* bias = direction == Direction::forward
                                ? weights().vector(layer.bias(), shape.outputs)
                                : nullptr;
        // A linear layer waits for memory, whatever its product is.
        geometry.integers = filter.has_integers() && (is_winograd || x.shape.pixels() > 1);
        if (is_winograd && !WinogradConv::reads(value_of(x).parts[0].channels)) written(x);
        ggml_tensor* addend = options.addend ? written(*options.addend) : nullptr;
        const bool per_image = options.addend && options.addend->shape != geometry.output;
        const auto operands = [=, in = value_of(x), packed = &filter](Reads& reads) {
            return ConvOperands{.source = source_of(reads, in),
                                .weights = packed,
                                .bias = reads.at(bias),
                                .image_bias = reads.at(per_image ? addend : nullptr),
                                .residual = reads.at(per_image ? nullptr : addend),
                                .residual_scale = options.addend_scale};
        };

        const char* small_kind = x.shape.pixels() == 1 ? "linear" : "conv 1x1";
        nodes_.begin(
            options.size == 1 ? small_kind : "conv 3x3", geometry.output,
            product_flops(geometry.output, options.size * options.size * x.shape.channels));
        if (!is_winograd) {
            const DirectConv direct(machine_, geometry);
            return image_stage(geometry.output, direct.plan(), [=](Reads& reads) {
                return [=, in = operands(reads)](Index task, float* scratch, float* out) {
                    direct.run(in.into(out), task, scratch);
                };
            });
        }
        const WinogradConv winograd(machine_, geometry);
        // A norm nearly always follows. The tiles' moments are left after what is shared.
        const Index tiles = winograd.shared_floats();
        const Index extra = direction == Direction::forward ? winograd.moments_floats() : 0;
        ggml_tensor* shared = stage(winograd.plan_shared(), tiles + extra, [=](Reads& reads) {
            return bind_front(&WinogradConv::run_shared, winograd, operands(reads));
        });
        const Image y = image_stage(geometry.output, winograd.plan(), [=](Reads& reads) {
            return [=, in = operands(reads), made = reads.at(shared)](Index task, float* scratch,
                                                                      float* out) {
                float* moments = extra > 0 ? static_cast<float*>(shared->data) + tiles : nullptr;
                winograd.run(in.into(out, moments), made, task, scratch);
            };
        });
        if (extra == 0) return y;
        nodes_.begin("norm", y.shape);
        moments_[written(y)] =
            stage(plan_moments_of_tiles(y.shape), moments_floats(y.shape), [=, this](Reads& reads) {
                return [=, this, made = reads.at(shared)](Index task, float* scratch, float* out) {
                    run_moments_of_tiles(*machine_.simd, y.shape, made + tiles, task, scratch, out);
                };
            });
        return y;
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
        const Index floats = shape.batch * norm_term_count * shape.channels;
        return stage(plan_norm_terms(shape, options.groups), floats, [=](Reads& reads) {
            return bare(run_norm_terms,
                        NormOperands{.shape = shape,
                                     .parts = {{{reads.at(moments[0]), parts[0].channels},
                                                {reads.at(moments[1]), parts[1].channels}}},
                                     .gain = reads.at(gain),
                                     .bias = reads.at(bias),
                                     .modulation = reads.at(modulation),
                                     .epsilon = options.epsilon,
                                     .groups = options.groups});
        });
    }

    // For stock operations: [channels, pixels, batch].
    ggml_tensor* by_pixel(Image x) {
        return ggml_reshape_3d(context(), written(x), x.shape.channels, x.shape.pixels(),
                               x.shape.batch);
    }

    ggml_tensor* stage(Stage plan, Index floats, StageNodes::Describe describe) {
        return schedule(nodes_.add(plan, floats, std::move(describe)));
    }

    Image image_stage(const Shape& shape, Stage plan, StageNodes::Describe describe) {
        return stored(shape, stage(plan, shape.size(), std::move(describe)));
    }

    Image copy(Image x) override {
        nodes_.begin("copy", x.shape);
        return image_stage(x.shape, plan_copy(x.shape), [this, in = value_of(x)](Reads& reads) {
            return bare(run_copy, std::cref(*machine_.simd), source_of(reads, in));
        });
    }

    ggml_tensor* moments_of(Shape shape, Value::Part part) {
        if (part.tensor == nullptr) return nullptr;
        ggml_tensor*& moments = moments_[part.tensor];
        if (moments == nullptr) {
            shape.channels = part.channels;
            moments = stage(plan_moments(shape), moments_floats(shape), [=, this](Reads& reads) {
                return bare(run_moments, std::cref(*machine_.simd), shape, reads.at(part.tensor));
            });
        }
        return moments;
    }

    // Swaps the two inner axes of [batch][rows][columns].
    ggml_tensor* transposed(ggml_tensor* tensor, Index columns, Index rows) {
        if (columns == 1 || rows == 1) return schedule(tensor);
        const Index batch = ggml_nelements(tensor) / (columns * rows);
        nodes_.begin("copy", {batch, 1, 1, columns * rows});
        return stage(
            plan_transposition(batch, rows, columns), ggml_nelements(tensor),
            [=](Reads& reads) { return bare(run_transposition, reads.at(tensor), rows, columns); });
    }

    Machine machine_;
    StageNodes nodes_;
    std::map<ggml_tensor*, ggml_tensor*> moments_;
};

}  // namespace

std::unique_ptr<Implementation> tuned_operations(ggml_context* context, ggml_cgraph* graph,
                                                 Weights& weights, Machine machine) {
    return std::make_unique<Tuned>(context, graph, weights, machine);
}

}  // namespace adm
