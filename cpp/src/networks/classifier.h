// guided-diffusion's EncoderUNetModel: a UNet's way down and middle, and a pooling head.
#pragma once

#include "networks/unet.h"

namespace adm {

Image classifier_logits(const Scope& scope, const ClassifierHead& head, Image x);

}  // namespace adm
