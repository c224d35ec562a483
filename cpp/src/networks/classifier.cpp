#include "networks/classifier.h"

namespace adm {
namespace {

// The channel means of every block's result, side by side, through one hidden layer.
Image spatial_pool(const Scope& scope, const ClassifierHead& head, Image x) {
    Operations& ops = scope.ops;
    std::optional<Image> features;
    const auto append = [&](Image result) {
        return *(features = features ? ops.concat(*features, ops.mean(result)) : ops.mean(result));
    };
    x = ops.conv(append(body(scope, x, append)), {"output.hidden"}, {head.hidden_channels});
    return head.pool == Pool::spatial_v2 ? output_norm(scope, x) : ops.relu(x);
}

Image pooled(const Scope& scope, const ClassifierHead& head, Image x) {
    if (head.pool == Pool::spatial || head.pool == Pool::spatial_v2)
        return spatial_pool(scope, head, x);
    Operations& ops = scope.ops;
    x = output_norm(scope, body(scope, x));
    if (head.pool == Pool::adaptive) return ops.mean(x);
    x = ops.conv(ops.tokens(x, {"output.position"}), {"output.qkv"}, {3 * x.shape.channels});
    return ops.first_token(ops.attention(x, head.pool_heads));
}

}  // namespace

Image classifier_logits(const Scope& scope, const ClassifierHead& head, Image x) {
    return scope.ops.conv(pooled(scope, head, x), {"output.classes"}, {scope.config.out_channels});
}

}  // namespace adm
