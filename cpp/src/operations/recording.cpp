#include "operations/recording.h"

namespace adm {

Recording::Recording(Implementation& inner, Image input)
    : inner_(&inner), input_(input), gradients_{{input.id, std::nullopt}} {}

Image Recording::gradient(Image result, Image cotangent) {
    gradients_[result.id] = cotangent;
    for (auto edge = tape_.rbegin(); edge != tape_.rend(); ++edge) {
        Addend& so_far = gradients_.at(edge->operand.id);
        if (const Addend g = gradients_.at(edge->result.id)) so_far = edge->backward(*g, so_far);
    }
    const Addend found = gradients_.at(input_.id);
    if (!found) fail(Fault::compute, "the result does not depend on the input");
    return *found;
}

Image Recording::note(Image result, Image operand, Backward backward) {
    if (gradients_.contains(operand.id)) {
        gradients_.try_emplace(result.id);
        tape_.push_back({result, operand, std::move(backward)});
    }
    return result;
}

Image Recording::sum(Image g, Addend so_far) {
    return so_far ? inner_->scale_add(g, 1, g.shape, so_far) : g;
}

// An addend of one pixel, like a norm's modulation, comes from the timestep and not from the input.
Image Recording::conv(Image x, const Layer& layer, const Conv& options) {
    const Image y = inner_->conv(x, layer, options);
    if (options.addend) {
        note(y, *options.addend, [this, scale = options.addend_scale](Image g, Addend so_far) {
            return scale == 1 ? sum(g, so_far) : inner_->scale_add(g, scale, g.shape, so_far);
        });
    }
    return note(y, x, [=, this](Image g, Addend so_far) {
        // Each output's gradient goes where the filter's centre lay.
        const auto parity = static_cast<int>(options.size / 2 - options.padding);
        if (options.stride == 2) g = inner_->spread(g, parity);
        return inner_->conv_backward(g, layer, {options.outputs, options.size, x.shape.channels},
                                     so_far);
    });
}

Image Recording::norm(Image x, const Layer& layer, const Norm& options) {
    return note(inner_->norm(x, layer, options), x, [=, this](Image g, Addend so_far) {
        return inner_->norm_backward(g, x, layer, options, so_far);
    });
}

Image Recording::attention(Image qkv, Index heads) {
    return note(inner_->attention(qkv, heads), qkv, [=, this](Image g, Addend so_far) {
        return sum(inner_->attention_backward(g, qkv, heads), so_far);
    });
}

Image Recording::downsample(Image x) {
    return note(inner_->downsample(x), x, [this](Image g, Addend so_far) {
        return sum(inner_->upsample(inner_->scale_add(g, 0.25F, g.shape, {})), so_far);
    });
}

Image Recording::upsample(Image x) {
    return note(inner_->upsample(x), x, [=, this](Image g, Addend so_far) {
        return inner_->scale_add(inner_->downsample(g), 4, x.shape, so_far);
    });
}

Image Recording::mean(Image x) {
    return note(inner_->mean(x), x, [=, this](Image g, Addend so_far) {
        return inner_->scale_add(g, 1 / static_cast<float>(x.shape.pixels()), x.shape, so_far);
    });
}

Image Recording::concat(Image first, Image second) {
    const Image y = inner_->concat(first, second);
    const auto share = [this](Range channels) {
        return
            [=, this](Image g, Addend so_far) { return sum(inner_->slice(g, channels), so_far); };
    };
    note(y, first, share({0, first.shape.channels}));
    return note(y, second, share({first.shape.channels, second.shape.channels}));
}

Image Recording::relu(Image x) {
    return note(inner_->relu(x), x, [=, this](Image g, Addend so_far) {
        return sum(inner_->relu_backward(g, x), so_far);
    });
}

Image Recording::tokens(Image x, const Layer& positions) {
    return note(inner_->tokens(x, positions), x, [=, this](Image g, Addend so_far) {
        return sum(inner_->tokens_backward(g, x.shape), so_far);
    });
}

Image Recording::first_token(Image x) {
    return note(inner_->first_token(x), x, [=, this](Image g, Addend so_far) {
        return sum(inner_->first_token_backward(g, x.shape), so_far);
    });
}

}  // namespace adm
