#pragma once

#include "kernels/primitives.h"

namespace adm {

// Turns what Primitives::measure has found of a panel's columns, in place, into their ColumnScales.
void settle_scales(Index panel_width, Index depth, float* sizes);

}  // namespace adm
