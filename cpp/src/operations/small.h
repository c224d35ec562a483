// Operations on vectors and on a classifier's few tokens. They take no time to speak of, so all
// implementations use stock ggml on planes.
#pragma once

#include "operations/operations.h"

namespace adm {

Image channels_of(Operations& ops, Image x, Range channels);
// Rows of a table [classes][channels], chosen by int32 labels.
Image lookup(Operations& ops, ggml_tensor* labels, const Layer& layer, Index classes,
             Index channels);

Image relu(Operations& ops, Image x);
Image relu_backward(Operations& ops, Image g, Image x);

// One row of pixels: the image's mean and then its own pixels, each plus its position's embedding.
Image tokens(Operations& ops, Image x, const Layer& positions);
Image tokens_backward(Operations& ops, Image g, const Shape& x);

Image first_token(Operations& ops, Image x);
Image first_token_backward(Operations& ops, Image g, const Shape& x);

// The gradient of the log probability of the class that `one_hot` marks, as `direction` times
// `magnitude`. A confident classifier's gradient would underflow on its way back, above all where
// a device multiplies in f16; so the direction alone is carried back, at a fixed size.
struct FactoredGradient {
    Image direction;
    Image magnitude;  // one number for each image
};
FactoredGradient log_softmax_backward(Operations& ops, Image logits, Image one_hot);
Image rescaled(Operations& ops, Image x, Image magnitude);

}  // namespace adm
