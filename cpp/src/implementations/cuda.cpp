// The operations on our CUDA kernels. cuda/launches.h gives the layout of each tensor.
#include <algorithm>
#include <map>
#include <set>

#include "implementations/deferring.h"
#include "implementations/implementations.h"
#include "implementations/launch_nodes.h"

namespace adm {
namespace {

using cuda::Half;
using cuda::Resample;

constexpr int to_one_pixel = 30;  // as an enlargement

cuda::Extent extent_of(const Shape& shape) {
    return {static_cast<int>(shape.batch), static_cast<int>(shape.height),
            static_cast<int>(shape.width), static_cast<int>(shape.channels)};
}

cuda::Source device_source(Reads& reads, const Value& value) {
    cuda::Source source{.extent = extent_of(value.shape),
                        .enlargement = value.enlarged ? 1 : 0,
                        .terms = reads.at<float>(value.affine),
                        .silu = value.silu};
    for (size_t i = 0; i < source.parts.size(); ++i) {
        const Shape stored{value.shape.batch, value.shape.height >> source.enlargement,
                           value.shape.width >> source.enlargement, value.parts[i].channels};
        source.parts[i] = {reads.at<Half>(value.parts[i].tensor), extent_of(stored)};
    }
    if (value.shape.pixels() == 1) source.enlargement = to_one_pixel;  // it serves any image
    return source;
}

// A layer with too few blocks for the GPU splits its sum, as long as each split keeps enough steps
// to pay for joining them.
int splits_for(const cuda::Convolution& conv, int multiprocessors) {
    if (conv.is_linear()) return 1;  // those run side by side instead
    const int least_patches = conv.has_halo() ? 1 : 2;
    const int most =
        std::clamp(multiprocessors / conv.blocks(), 1, std::max(conv.patches() / least_patches, 1));
    return cuda::pieces(conv.patches(), cuda::pieces(conv.patches(), most));
}

class Cuda final : public Deferring {
public:
    Cuda(ggml_context* context, ggml_cgraph* graph, Weights& weights, const cuda::Gpu& gpu)
        : Deferring(context, graph, weights),
          multiprocessors_(gpu.multiprocessors()),
          nodes_(context, gpu) {}

    void run(ggml_cgraph* nodes, const Backend& backend, const KeepGoing& /*keep_going*/) override {
        nodes_.run(nodes, backend);
    }

    // Unscheduled, so that it runs only if a kernel reads it. What stays among the stock operations
    // is never rounded to f16.
    Image from_planes(ggml_tensor* planes) override {
        const Image x = image(shape_of_planes(planes), {}, [=](Reads& reads, const auto& target) {
            return cuda::FromPlanes{reads.at<float>(planes), target};
        });
        planes_[x.id] = planes;
        return x;
    }

    ggml_tensor* to_planes(Image x) override {
        ggml_tensor*& planes = planes_[x.id];
        if (planes != nullptr) return planes;
        const auto [batch, height, width, channels] = x.shape;
        return planes = schedule(nodes_.add(
                   {width, height, channels, batch}, [in = value_of(x)](Reads& reads, void* out) {
                       return cuda::ToPlanes{device_source(reads, in), static_cast<float*>(out)};
                   }));
    }

    Image conv(Image x, const Layer& layer, const Conv& options) override {
        const FilterShape shape{options.outputs, options.size, x.shape.channels};
        return convolve(x, weights().tiled_filter(layer.weight(), shape, Direction::forward),
                        options,
                        {weights().vector(layer.bias(), options.outputs), scaled_addend(options)});
    }

    Image conv_backward(Image g, const Layer& layer, FilterShape shape, Addend addend) override {
        const Conv options{shape.inputs, shape.size};
        return convolve(g, weights().tiled_filter(layer.weight(), shape, Direction::backward),
                        options, {.addend = addend});
    }

    Image norm_backward(Image g, Image x, const Layer& layer, const Norm& options,
                        Addend addend) override {
        written(x);
        const Value input = value_of(norm(x, layer, options));
        const Value gradient = unactivated(g);
        const auto of = [=](Reads& reads) {
            return cuda::NormGradient{device_source(reads, gradient), device_source(reads, input)};
        };
        const cuda::Extent extent = extent_of(x.shape);
        ggml_tensor* sums = floats(extent.moment_floats(), [=](Reads& reads, float* out) {
            return cuda::NormSums{of(reads), out};
        });
        ggml_tensor* means =
            floats(2 * x.shape.batch * x.shape.channels, [=](Reads& reads, float* out) {
                return cuda::NormMeans{extent, static_cast<int>(options.groups),
                                       reads.at<float>(sums), out};
            });
        return scheduled(image(x.shape, {.addend = addend}, [=](Reads& reads, const auto& target) {
            return cuda::NormBackward{of(reads), reads.at<float>(means), target};
        }));
    }

    Image attention(Image qkv, Index heads) override {
        Shape shape = qkv.shape;
        shape.channels /= 3;
        return without_moments(shape, [job = attention_of(qkv, heads)](Reads& reads, Half* out) {
            return job(reads, out);
        });
    }

    Image attention_backward(Image g, Image qkv, Index heads) override {
        const auto job = attention_of(qkv, heads);
        ggml_tensor* gradient = written(g);
        ggml_tensor* statistics =
            floats(2 * g.shape.batch * heads * g.shape.pixels(), [=](Reads& reads, float* out) {
                return cuda::AttentionStatistics{job(reads, nullptr), reads.at<Half>(gradient),
                                                 out};
            });
        return without_moments(qkv.shape, [=](Reads& reads, Half* out) {
            return cuda::AttentionBackward{job(reads, out), reads.at<Half>(gradient),
                                           reads.at<float>(statistics)};
        });
    }

    Image downsample(Image x) override {
        const auto [batch, height, width, channels] = x.shape;
        return resample(x, Resample::pool, 0.25F, {batch, height / 2, width / 2, channels});
    }

    Image mean(Image x) override {
        written(x);
        return resample(with_moments(x), Resample::total, 1 / static_cast<float>(x.shape.pixels()),
                        {x.shape.batch, 1, 1, x.shape.channels});
    }

    Image scale_add(Image x, float factor, const Shape& shape, Addend addend) override {
        return resample(x, Resample::copy, factor, shape, addend);
    }

    Image slice(Image x, Range channels) override {
        written(x);
        const Shape shape{x.shape.batch, x.shape.height, x.shape.width, channels.count};
        return scheduled(image(shape, {}, [=, in = value_of(x)](Reads& reads, const auto& target) {
            cuda::Source source = device_source(reads, in);
            if (source.parts[0].data != nullptr) source.parts[0].data += channels.first;
            return Resample{source, Resample::copy, 1, target};
        }));
    }

    Image spread(Image x, int parity) override {
        const auto [batch, height, width, channels] = x.shape;
        return resample(x, parity == 0 ? Resample::to_even : Resample::to_odd, 1,
                        {batch, 2 * height, 2 * width, channels});
    }

    Image silu(Image x) override {
        Value value = unactivated(x);
        value.silu = true;
        return remember(value);
    }

private:
    // What a kernel adds as it writes.
    struct Extras {
        ggml_tensor* bias = nullptr;
        std::optional<Image> addend;
    };
    using Writer = std::function<cuda::Launch(Reads&, const cuda::Target&)>;

    ggml_tensor* norm_terms(Image x, const Layer& layer, const Norm& options) override {
        const Index channels = x.shape.channels;
        const Value in = value_of(with_moments(x));
        ggml_tensor* gain = weights().vector(layer.weight(), channels);
        ggml_tensor* bias = weights().vector(layer.bias(), channels);
        ggml_tensor* modulation = options.modulation ? written(*options.modulation) : nullptr;
        return floats(x.shape.batch * cuda::term_count * channels, [=](Reads& reads, float* out) {
            return cuda::NormTerms{device_source(reads, in),
                                   reads.at<float>(gain),
                                   reads.at<float>(bias),
                                   reads.at<Half>(modulation),
                                   options.epsilon,
                                   static_cast<int>(options.groups),
                                   out};
        });
    }

    Image copy(Image x) override { return resample(x, Resample::copy, 1, x.shape); }

    Image resample(Image x, Resample::Way way, float factor, const Shape& shape,
                   Addend addend = {}) {
        return scheduled(image(shape, {.addend = addend},
                               [=, in = value_of(x)](Reads& reads, const auto& target) {
                                   return Resample{device_source(reads, in), way, factor, target};
                               }));
    }

    Image convolve(Image x, ggml_tensor* filter, const Conv& options, const Extras& extras) {
        const Shape shape = options.result(x.shape);
        cuda::Convolution plan{.source = {.extent = extent_of(x.shape)},
                               .size = static_cast<int>(options.size),
                               .stride = static_cast<int>(options.stride),
                               .padding = static_cast<int>(options.padding),
                               .target = {.extent = extent_of(shape)}};
        plan.splits = splits_for(plan, multiprocessors_);
        const auto product = [=, in = value_of(x)](Reads& reads, const cuda::Target& target,
                                                   float* partial_sums = nullptr) {
            cuda::Convolution conv = plan;
            conv.source = device_source(reads, in);
            conv.weights = reads.at<Half>(filter);
            conv.target = target;
            conv.partial_sums = partial_sums;
            return conv;
        };
        if (plan.splits == 1) return scheduled(image(shape, extras, product));
        ggml_tensor* partial_sums =
            floats(plan.splits * plan.split_floats(),
                   [=](Reads& reads, float* out) { return product(reads, plan.target, out); });
        return scheduled(image(shape, extras, [=](Reads& reads, const auto& target) {
            return cuda::Join{reads.at<float>(partial_sums), plan.splits, plan.split_floats(),
                              plan.tiling(), target};
        }));
    }

    std::function<cuda::Attention(Reads&, Half*)> attention_of(Image qkv, Index heads) {
        cuda::Extent extent = extent_of(qkv.shape);
        extent.channels /= 3;
        return [=, in = written(qkv)](Reads& reads, Half* out) {
            return cuda::Attention{extent, static_cast<int>(heads), reads.at<Half>(in), out};
        };
    }

    Value unactivated(Image x) {
        if (value_of(x).affine != nullptr || value_of(x).silu) written(x);
        return value_of(x);
    }

    Image with_moments(Image x) {
        const auto lacks = [&](const Value::Part& part) {
            return momentless_.contains(part.tensor);
        };
        return std::ranges::any_of(value_of(x).parts, lacks) ? copy(x) : x;
    }

    Image image(const Shape& shape, const Extras& extras, const Writer& writer) {
        const cuda::Extent extent = extent_of(shape);
        const Value addend = extras.addend ? unactivated(*extras.addend) : Value{};
        return stored(shape, nodes_.add({extent.halves() / 2 + extent.moment_floats(), 1, 1, 1},
                                        [=, bias = extras.bias](Reads& reads, void* out) {
                                            return writer(reads, {extent, static_cast<Half*>(out),
                                                                  reads.at<float>(bias),
                                                                  device_source(reads, addend)});
                                        }));
    }

    Image scheduled(Image x) {
        schedule(written(x));
        return x;
    }

    ggml_tensor* floats(Index count, const std::function<cuda::Launch(Reads&, float*)>& describe) {
        return schedule(nodes_.add({count, 1, 1, 1}, [=](Reads& reads, void* out) {
            return describe(reads, static_cast<float*>(out));
        }));
    }

    Image without_moments(const Shape& shape,
                          const std::function<cuda::Launch(Reads&, Half*)>& describe) {
        ggml_tensor* tensor = floats(extent_of(shape).halves() / 2, [=](Reads& reads, float* out) {
            return describe(reads, reinterpret_cast<Half*>(out));
        });
        momentless_.insert(tensor);
        return stored(shape, tensor);
    }

    int multiprocessors_;
    LaunchNodes nodes_;
    std::map<size_t, ggml_tensor*> planes_;  // by the image's id
    std::set<const ggml_tensor*> momentless_;
};

}  // namespace

std::unique_ptr<Implementation> cuda_operations(ggml_context* context, ggml_cgraph* graph,
                                                Weights& weights, const cuda::Gpu& gpu) {
    return std::make_unique<Cuda>(context, graph, weights, gpu);
}

}  // namespace adm
