#pragma once

#include "networks/layers.h"

namespace adm {

// The way down and the middle, which a classifier has too. `tap` is shown the result of the input
// layer and of each block on the way down.
Image encode(const Scope& scope, Image x, const std::function<void(Image)>& tap);

Image unet(const Scope& scope, Image x);

}  // namespace adm
