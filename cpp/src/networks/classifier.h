// guided-diffusion's EncoderUNetModel: a UNet's way down and middle, and a pooling head.
#pragma once

#include "networks/layers.h"

namespace adm {

Image classifier_logits(const Scope& scope, const ClassifierHead& head, Image x);

// d log p(y | x) / dx, for the class y that `one_hot` marks.
Image classifier_gradient(Scope scope, const ClassifierHead& head, Image x, Image one_hot);

}  // namespace adm
