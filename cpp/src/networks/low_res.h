#pragma once

#include <vector>

#include "base/shape.h"

namespace adm {

// An upsampler's input: each image's channels, and then its low-resolution twin's, resized as
// PyTorch's bilinear interpolation does.
std::vector<float> beside_enlarged(const Planes& x, const Planes& low_res);

}  // namespace adm
