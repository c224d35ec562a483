#include "kernels/column_scales.h"

#include <algorithm>
#include <cmath>

namespace adm {

void settle_scales(Index panel_width, Index depth, float* sizes) {
    const float root_of_depth = std::sqrt(static_cast<float>(depth));
    for (Index column = 0; column < panel_width; ++column) {
        const float squares = sizes[column];
        const float largest = std::max(sizes[panel_width + column], 1e-33F);
        // Where the squares are out of range, the largest value bounds the length. NaN stays.
        const float for_length = squares < 1e-28F || squares > 1e38F
                                     ? largest * (root_of_depth / column_length)
                                     : std::sqrt(squares) / column_length;
        const float step = std::max(for_length, largest / largest_in_column);
        sizes[column] = 1 / step;
        sizes[panel_width + column] = step;
    }
}

}  // namespace adm
