#pragma once

#include "base/shape.h"

namespace adm {

// One operation's share of a pass. The few stock ggml nodes are not counted.
struct Timing {
    const char* kind;
    Shape shape;
    double flops;
    double seconds = 0;
};

}  // namespace adm
