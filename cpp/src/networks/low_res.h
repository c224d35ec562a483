#pragma once

#include <vector>

#include "base/shape.h"

namespace adm {

// Images in host memory, [batch][channels][height][width].
struct Planes {
    Shape shape;
    const float* data = nullptr;

    // The images from `first` on. A batch of one serves for any.
    Planes from(Index first) const {
        if (shape.batch == 1 || data == nullptr) return *this;
        return {{shape.batch - first, shape.height, shape.width, shape.channels},
                data + first * shape.pixels() * shape.channels};
    }
};

// An upsampler's input: each image's channels, and then its low-resolution twin's, resized as
// PyTorch's bilinear interpolation does.
std::vector<float> beside_enlarged(const Planes& x, const Planes& low_res);

}  // namespace adm
