// How far holes reach, and a smooth guess at what they hide.
#pragma once

#include <vector>

#include "base/shape.h"
#include "sampling/images.h"

namespace adm {

// For each pixel of a mask's first plane, which is over 0.5 in a hole: the king's moves to the
// nearest pixel outside. Where there is none, it is `unbounded_depth`.
std::vector<int32_t> depths_of(const Planes& holes);
constexpr int32_t unbounded_depth = 1 << 30;

// The deviation of one image's pixels that touch a hole.
double contrast_around(const Planes& image, const std::vector<int32_t>& depths);

// Continues the images into their holes, with as little curvature as can be. `holes` is shaped like
// the images, and alike in all channels.
Images filled(Images images, const Planes& holes);

}  // namespace adm
