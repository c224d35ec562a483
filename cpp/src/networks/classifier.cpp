#include "networks/classifier.h"

#include <memory>

#include "networks/unet.h"
#include "operations/small.h"

namespace adm {
namespace {

Image adaptive_pool(const Scope& scope, Image x) {
    Operations& ops = scope.ops;
    x = norm_layer(scope, {"output.norm"}, x);
    scope.record([=, &ops](Image g) { return ops.mean_backward(g, x.shape, {}); });
    return ops.mean(x);
}

Image attention_pool(const Scope& scope, Image x, Index heads) {
    Operations& ops = scope.ops;
    x = norm_layer(scope, {"output.norm"}, x);
    const Image row = tokens(ops, x, {"output.position"});
    scope.record([=, &ops](Image g) { return tokens_backward(ops, g, x.shape); });
    const Image qkv = conv_layer(scope, {"output.qkv"}, row, {3 * x.shape.channels});
    scope.record([=, &ops](Image g) {
        return ops.attention_backward(first_token_backward(ops, g, row.shape), qkv, heads);
    });
    return first_token(ops, ops.attention(qkv, heads));
}

// The channel means of every block's result, side by side.
Image spatial_features(const Scope& scope, Image x) {
    Operations& ops = scope.ops;
    std::optional<Image> features;
    // Known only on the way back, where each block takes its share of it.
    const auto gradient = std::make_shared<Image>();
    const auto append = [&](Image result) {
        const Range own{features ? features->shape.channels : 0, result.shape.channels};
        features = features ? ops.concat(*features, ops.mean(result)) : ops.mean(result);
        return [=, &ops](std::optional<Image> g) {
            return ops.mean_backward(channels_of(ops, *gradient, own), result.shape, g);
        };
    };
    const auto last = append(encode(scope, x, [&](Image result) { scope.record(append(result)); }));
    scope.record([=](Image g) {
        *gradient = g;
        return last(std::nullopt);
    });
    return features.value_or(x);
}

Image spatial_pool(const Scope& scope, Image features, const ClassifierHead& head) {
    Operations& ops = scope.ops;
    const Image hidden = conv_layer(scope, {"output.hidden"}, features, {head.hidden_channels});
    if (head.pool == Pool::spatial_v2) return norm_layer(scope, {"output.norm"}, hidden);
    scope.record([=, &ops](Image g) { return relu_backward(ops, g, hidden); });
    return relu(ops, hidden);
}

Image pooled(const Scope& scope, const ClassifierHead& head, Image x) {
    if (head.pool == Pool::spatial || head.pool == Pool::spatial_v2) {
        return spatial_pool(scope, spatial_features(scope, x), head);
    }
    x = encode(scope, x, [](Image /*result*/) {});
    return head.pool == Pool::attention ? attention_pool(scope, x, head.pool_heads)
                                        : adaptive_pool(scope, x);
}

}  // namespace

Image classifier_logits(const Scope& scope, const ClassifierHead& head, Image x) {
    return conv_layer(scope, {"output.classes"}, pooled(scope, head, x),
                      {scope.config.out_channels});
}

Image classifier_gradient(Scope scope, const ClassifierHead& head, Image x, Image one_hot) {
    Tape tape;
    scope.tape = &tape;
    auto [g, magnitude] =
        log_softmax_backward(scope.ops, classifier_logits(scope, head, x), one_hot);
    for (auto backward = tape.rbegin(); backward != tape.rend(); ++backward) g = (*backward)(g);
    return rescaled(scope.ops, g, magnitude);
}

}  // namespace adm
