#pragma once

#include <functional>
#include <map>
#include <vector>

#include "operations/implementation.h"

namespace adm {

// Passes each operation on, and notes how to carry a gradient back through it. A network that is
// built on this has a gradient, with no backward code of its own.
class Recording final : public Operations {
public:
    Recording(Implementation& inner, Image input);

    Image input() const { return input_; }

    // d <cotangent, result> / d input. Call it once.
    Image gradient(Image result, Image cotangent);

    Image conv(Image x, const Layer& layer, const Conv& options) override;
    Image norm(Image x, const Layer& layer, const Norm& options) override;
    Image attention(Image qkv, Index heads) override;
    Image downsample(Image x) override;
    Image upsample(Image x) override;
    Image mean(Image x) override;
    Image concat(Image first, Image second) override;
    Image relu(Image x) override;
    Image tokens(Image x, const Layer& positions) override;
    Image first_token(Image x) override;

private:
    using Addend = Implementation::Addend;
    // From the result's gradient, and what the operand has of its own so far, to their sum.
    using Backward = std::function<Image(Image g, Addend so_far)>;

    struct Edge {
        Image result;
        Image operand;
        Backward backward;
    };

    // Gives `result`.
    Image note(Image result, Image operand, Backward backward);
    Image sum(Image g, Addend so_far);

    Implementation* inner_;
    Image input_;
    std::vector<Edge> tape_;
    std::map<size_t, Addend> gradients_;  // by id, for just the values that depend on the input
};

}  // namespace adm
