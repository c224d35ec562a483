#pragma once

#include "base/shape.h"

namespace adm {

// One operation's share of a pass. Stock ggml nodes count toward the operation before them.
struct Timing {
    const char* kind;
    Shape shape;
    double flops;
    double seconds = 0;
};

}  // namespace adm
