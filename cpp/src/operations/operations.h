// The operations that networks are written in. Each call adds nodes to a ggml graph.
#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "base/shape.h"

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
    Index size = 1;  // or 3; or 6, with a stride of 2
    Index stride = 1;
    Index padding = (size - 1) / 2;  // above and to the left; the far sides always get size / 2
    std::optional<Image> addend;     // shaped like the result, or one pixel for each image
    float addend_scale = 1;          // of one that is shaped like the result

    Shape result(const Shape& input) const {
        const auto side = [&](Index length) {
            return (length + padding + size / 2 - size) / stride + 1;
        };
        return {input.batch, side(input.height), side(input.width), outputs};
    }
};

// Group norm with its gain and bias.
struct Norm {
    float epsilon;
    Index groups;
    bool silu = false;                // applied last
    std::optional<Image> modulation;  // one pixel of [scale, shift]: x * (1 + scale) + shift
};

class Operations {
public:
    Operations() = default;
    Operations(const Operations&) = delete;
    Operations& operator=(const Operations&) = delete;
    virtual ~Operations() = default;

    virtual Image conv(Image x, const Layer& layer, const Conv& options) = 0;
    virtual Image norm(Image x, const Layer& layer, const Norm& options) = 0;
    // The channels of `qkv` are [q, k, v][head][channel].
    virtual Image attention(Image qkv, Index heads) = 0;
    virtual Image downsample(Image x) = 0;  // half the size, by averaging
    virtual Image upsample(Image x) = 0;    // twice the size, by repeating pixels
    virtual Image mean(Image x) = 0;        // over the pixels
    virtual Image concat(Image first, Image second) = 0;
    virtual Image relu(Image x) = 0;
    // One row of pixels: the image's mean and then its own, each plus its position's embedding.
    virtual Image tokens(Image x, const Layer& positions) = 0;
    virtual Image first_token(Image x) = 0;
};

}  // namespace adm
