#pragma once

#include "kernels/stage.h"

namespace adm {

// How a Winograd convolution's work is divided. Every way gives the same bits.
struct WinogradPlan {
    // What a first stage transforms for all tasks. Each task transforms the rest for itself.
    enum class Shared : uint8_t { weights, inputs, nothing };

    Shared shared;
    Tasks tasks;  // of tiles and outputs. On shared weights, each has all outputs.
};

WinogradPlan soonest_winograd_plan(Machine machine, Index tiles, Index inputs, Index outputs);

}  // namespace adm
