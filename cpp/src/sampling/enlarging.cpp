#include "sampling/enlarging.h"

#include <algorithm>
#include <cmath>

namespace adm {
namespace {

using Taps = std::vector<std::pair<Index, float>>;  // of one new pixel: old ones, and their weights

// Pixel centres are aligned, not corners.
Taps taps_of(Index pixel, Index from, Index to, Filter filter) {
    const float ratio = static_cast<float>(from) / static_cast<float>(to);
    const float centre = ratio * (static_cast<float>(pixel) + 0.5F) - 0.5F;
    if (filter == Filter::bilinear) {
        const Index first = std::min(static_cast<Index>(std::max(centre, 0.0F)), from - 1);
        const float share = std::max(centre, 0.0F) - static_cast<float>(first);
        return {{first, 1 - share}, {std::min(first + 1, from - 1), share}};
    }
    Taps taps;  // Keys 1981, with an a of -1/2. Those outside the picture are left out.
    float total = 0;
    const auto nearest = static_cast<Index>(std::floor(centre));
    for (Index i = std::max<Index>(nearest - 1, 0); i <= std::min(nearest + 2, from - 1); ++i) {
        const float d = std::abs(static_cast<float>(i) - centre);
        taps.emplace_back(i,
                          d < 1 ? (1.5F * d - 2.5F) * d * d + 1 : ((2.5F - d / 2) * d - 4) * d + 2);
        total += taps.back().second;
    }
    for (auto& tap : taps) tap.second /= total;
    return taps;
}

// Along the middle axis of [lines][from][inner].
Images resized(std::span<const float> values, Index from, Index to, Index inner, Filter filter) {
    const Index lines = std::ssize(values) / from / inner;
    Images result(lines * to * inner, 0);
    for (Index pixel = 0; pixel < to; ++pixel) {
        for (const auto& [source, weight] : taps_of(pixel, from, to, filter)) {
            for (Index line = 0; line < lines; ++line) {
                for (Index i = 0; i < inner; ++i)
                    result[(line * to + pixel) * inner + i] +=
                        weight * values[(line * from + source) * inner + i];
            }
        }
    }
    return result;
}

}  // namespace

Images enlarged(const Planes& small, Index height, Index width, Filter filter) {
    const Images wide = resized(small.values(), small.shape.width, width, 1, filter);
    Images large = resized(wide, small.shape.height, height, width, filter);
    if (filter == Filter::bicubic) {  // which overshoots, where Pillow's bytes cannot
        for (float& value : large) value = std::clamp(value, -1.0F, 1.0F);
    }
    return large;
}

}  // namespace adm
