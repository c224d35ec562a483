// The operations that networks are written in. Each call adds nodes to a ggml graph.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "operations/timing.h"
#include "operations/weights.h"

namespace adm {

// A batch of images that a graph will compute. Its layout in memory, and whether it is ever
// written there, is up to the implementation. A vector is an image of one pixel.
struct Image {
    Shape shape;
    size_t id;
};

// The prefix that a layer's tensors have in the file. `layer / "conv1"` descends.
struct Layer {
    std::string name;

    template <typename Part>
    Layer operator/(const Part& part) const {
        return {join(name, ".", part)};
    }
    std::string weight() const { return name + ".weight"; }
    std::string bias() const { return name + ".bias"; }
};

struct Conv {
    Index outputs;
    Index size = 1;  // or 3
    Index stride = 1;
    Index padding = size / 2;     // above and to the left; the far sides always get size / 2
    std::optional<Image> addend;  // shaped like the result, or one pixel for each image

    Shape result(const Shape& input) const;
};

// Group norm over 32 groups, with its gain and bias.
struct Norm {
    float epsilon;
    bool silu = false;                // applied last
    std::optional<Image> modulation;  // one pixel of [scale, shift]: x * (1 + scale) + shift
};

class Operations {
public:
    Operations(ggml_context* context, ggml_cgraph* graph, Weights& weights)
        : context_(context), graph_(graph), weights_(&weights) {}
    Operations(const Operations&) = delete;
    Operations& operator=(const Operations&) = delete;
    virtual ~Operations() = default;

    // "Planes" are contiguous floats in PyTorch's order, which ggml writes [W, H, C, N].
    virtual Image from_planes(ggml_tensor* planes) = 0;
    virtual ggml_tensor* to_planes(Image x) = 0;

    // Each *_backward takes `g`, the gradient of its forward twin's result, and that twin's
    // arguments. It gives the gradient of the twin's input, plus `addend` if there is one.
    virtual Image conv(Image x, const Layer& layer, const Conv& options) = 0;
    virtual Image conv_backward(Image g, const Shape& x, const Layer& layer,
                                const Conv& options) = 0;
    virtual Image norm(Image x, const Layer& layer, const Norm& options) = 0;
    virtual Image norm_backward(Image g, Image x, const Layer& layer, const Norm& options,
                                std::optional<Image> addend) = 0;
    // The channels of `qkv` are [q, k, v][head][channel].
    virtual Image attention(Image qkv, Index heads) = 0;
    virtual Image attention_backward(Image g, Image qkv, Index heads) = 0;
    virtual Image downsample(Image x) = 0;  // half the size, by averaging
    virtual Image downsample_backward(Image g) = 0;
    virtual Image mean(Image x) = 0;  // over the pixels
    virtual Image mean_backward(Image g, const Shape& x, std::optional<Image> addend) = 0;
    virtual Image upsample(Image x) = 0;  // twice the size, by repeating pixels
    virtual Image concat(Image first, Image second) = 0;
    virtual Image silu(Image x);  // of a vector

    virtual void run(const Backend& backend, const KeepGoing& keep_going) {
        backend.compute(graph_, keep_going);
    }
    // Where the latest run's time went. Only the tuned operations keep count.
    virtual std::vector<Timing> timings() const { return {}; }

    // For operations/small.h, which all implementations share.
    ggml_context* context() const { return context_; }
    Weights& weights() const { return *weights_; }

protected:
    ggml_cgraph* graph() const { return graph_; }
    // Nodes run in the order in which they are scheduled.
    ggml_tensor* schedule(ggml_tensor* node) const;
    // Moves the pixels of [rows][width][pixel_floats] to the even rows and columns of zeros.
    ggml_tensor* on_even_positions(ggml_tensor* g, Index pixel_floats, Index width) const;

private:
    ggml_context* context_;
    ggml_cgraph* graph_;
    Weights* weights_;
};

inline Shape shape_of_planes(const ggml_tensor* planes) {
    return {planes->ne[3], planes->ne[1], planes->ne[0], planes->ne[2]};
}

ggml_tensor* channel_slice(ggml_context* context, ggml_tensor* planes, Range channels);

// Stock ggml operations only, for every back end.
std::unique_ptr<Operations> portable_operations(ggml_context* context, ggml_cgraph* graph,
                                                Weights& weights, const Backend& backend);
// Our CPU kernels, on channels-last activations.
std::unique_ptr<Operations> tuned_operations(ggml_context* context, ggml_cgraph* graph,
                                             Weights& weights, Machine machine);
// Our CUDA kernels, on channels-last f16 activations.
std::unique_ptr<Operations> cuda_operations(ggml_context* context, ggml_cgraph* graph,
                                            Weights& weights, const cuda::Gpu& gpu);

}  // namespace adm
