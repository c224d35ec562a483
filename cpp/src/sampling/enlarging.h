#pragma once

#include "file/config.h"
#include "sampling/images.h"

namespace adm {

// Bilinear as PyTorch has it, or bicubic as Pillow has it.
Images enlarged(const Planes& small, Index height, Index width, Filter filter);

}  // namespace adm
