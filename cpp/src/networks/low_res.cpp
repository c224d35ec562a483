#include "networks/low_res.h"

#include <algorithm>

namespace adm {
namespace {

struct Tap {
    Index first;
    Index second;
    float weight;  // of the second
};

// Pixel centres are aligned, not corners.
std::vector<Tap> taps(Index from, Index to) {
    const float ratio = static_cast<float>(from) / static_cast<float>(to);
    std::vector<Tap> result;
    for (Index i = 0; i < to; ++i) {
        const float position = std::max(ratio * (static_cast<float>(i) + 0.5F) - 0.5F, 0.0F);
        const Index first = std::min(static_cast<Index>(position), from - 1);
        result.push_back(
            {first, std::min(first + 1, from - 1), position - static_cast<float>(first)});
    }
    return result;
}

}  // namespace

std::vector<float> beside_enlarged(const Planes& x, const Planes& low_res) {
    const Shape& low = low_res.shape;
    const std::vector<Tap> rows = taps(low.height, x.shape.height);
    const std::vector<Tap> columns = taps(low.width, x.shape.width);
    std::vector<float> joined(2 * x.shape.size());
    float* out = joined.data();
    for (Index image = 0; image < x.shape.batch; ++image) {
        out = std::copy_n(x.from(image).data, x.shape.pixels() * x.shape.channels, out);
        for (Index c = 0; c < low.channels; ++c) {
            const float* plane = low_res.from(image).data + c * low.pixels();
            for (const Tap& row : rows) {
                for (const Tap& column : columns) {
                    const auto along = [&](Index y) {
                        const float* line = plane + y * low.width;
                        return (1 - column.weight) * line[column.first] +
                               column.weight * line[column.second];
                    };
                    *out++ = (1 - row.weight) * along(row.first) + row.weight * along(row.second);
                }
            }
        }
    }
    return joined;
}

}  // namespace adm
