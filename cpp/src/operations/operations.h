// The operations that networks are written in. Each call adds nodes to a ggml graph.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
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

    virtual Image conv(Image x, const Layer& layer, const Conv& options) = 0;
    virtual Image norm(Image x, const Layer& layer, const Norm& options) = 0;
    // The channels of `qkv` are [q, k, v][head][channel].
    virtual Image attention(Image qkv, Index heads) = 0;
    virtual Image upsample(Image x) = 0;    // twice the size, by repeating pixels
    virtual Image downsample(Image x) = 0;  // half the size, by averaging
    virtual Image concat(Image first, Image second) = 0;

    // Called before every run of the graph.
    virtual void prepare() {}

    // These serve vectors, whose layout is the same everywhere, so both implementations share them.
    Image silu(Image x);
    // Rows of a table [classes][channels], chosen by int32 labels.
    Image lookup(ggml_tensor* labels, const Layer& layer, Index classes, Index channels);

protected:
    ggml_context* context() const { return context_; }
    Weights& weights() const { return *weights_; }
    // Nodes run in the order in which they are scheduled.
    ggml_tensor* schedule(ggml_tensor* node) const;

private:
    ggml_context* context_;
    ggml_cgraph* graph_;
    Weights* weights_;
};

inline Shape shape_of_planes(const ggml_tensor* planes) {
    return {planes->ne[3], planes->ne[1], planes->ne[0], planes->ne[2]};
}

// Stock ggml operations only, for every back end.
std::unique_ptr<Operations> portable_operations(ggml_context* context, ggml_cgraph* graph,
                                                Weights& weights);
// Our CPU kernels, on channels-last activations.
std::unique_ptr<Operations> tuned_operations(ggml_context* context, ggml_cgraph* graph,
                                             Weights& weights, Machine machine);

}  // namespace adm
