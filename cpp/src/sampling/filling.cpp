#include "sampling/filling.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace adm {
namespace {

// The pixel itself is among them.
template <typename Visit>
void for_neighbours(Index pixel, const Shape& shape, Visit visit) {
    const Index row = pixel / shape.width;
    const Index column = pixel % shape.width;
    for (Index y = std::max<Index>(row - 1, 0); y < std::min(row + 2, shape.height); ++y) {
        for (Index x = std::max<Index>(column - 1, 0); x < std::min(column + 2, shape.width); ++x)
            visit(y * shape.width + x);
    }
}

// The pixels that touch a hole.
std::vector<Index> rim_of(const std::vector<int32_t>& depths, const Shape& shape) {
    std::vector<bool> is_rim(shape.pixels());
    for (Index i = 0; i < shape.pixels(); ++i) {
        if (depths[i] == 1)
            for_neighbours(i, shape, [&](Index other) { is_rim[other] = depths[other] == 0; });
    }
    std::vector<Index> rim;
    for (Index i = 0; i < shape.pixels(); ++i) {
        if (is_rim[i]) rim.push_back(i);
    }
    return rim;
}

template <typename Value>
double laplacian(const Value* plane, Index pixel, const Shape& shape) {
    const Index column = pixel % shape.width;
    const auto toward = [&](bool is_inside, Index step) {
        return is_inside ? static_cast<double>(plane[pixel + step]) - plane[pixel] : 0;
    };
    return toward(column > 0, -1) + toward(column + 1 < shape.width, 1) +
           toward(pixel >= shape.width, -shape.width) +
           toward(pixel + shape.width < shape.pixels(), shape.width);
}

// Conjugate gradients toward the biharmonic filling. `near` has the holes and their rims.
void unbend(std::span<float> plane, const Shape& shape, const std::vector<Index>& holes,
            const std::vector<Index>& near, Index rounds) {
    const auto [lowest, highest] = std::ranges::minmax(plane);
    std::vector<double> bend(plane.size());
    std::vector<double> direction(plane.size());
    std::vector<double> residual(plane.size());
    double size = 0;
    for (const Index i : near) bend[i] = laplacian(plane.data(), i, shape);
    for (const Index i : holes) {
        direction[i] = residual[i] = -laplacian(bend.data(), i, shape);
        size += residual[i] * residual[i];
    }
    for (Index round = 0; round < rounds && size > 1e-12; ++round) {
        double curvature = 0;
        for (const Index i : near) {
            bend[i] = laplacian(direction.data(), i, shape);
            curvature += bend[i] * bend[i];
        }
        const double length = size / curvature;
        const double before = std::exchange(size, 0);
        for (const Index i : holes) {
            plane[i] += static_cast<float>(length * direction[i]);
            residual[i] -= length * laplacian(bend.data(), i, shape);
            size += residual[i] * residual[i];
        }
        for (const Index i : holes) direction[i] = residual[i] + size / before * direction[i];
    }
    for (const Index i : holes) plane[i] = std::clamp(plane[i], lowest, highest);
}

}  // namespace

// One sweep down and one up find every distance: Rosenfeld and Pfaltz 1966.
std::vector<int32_t> depths_of(const Planes& holes) {
    const Index pixels = holes.shape.pixels();
    std::vector<int32_t> depths(pixels);
    for (Index i = 0; i < pixels; ++i) depths[i] = is_hole(holes.data[i]) ? unbounded_depth : 0;
    const auto lower = [&](Index i) {
        if (depths[i] == 0) return;
        for_neighbours(i, holes.shape,
                       [&](Index other) { depths[i] = std::min(depths[i], depths[other] + 1); });
    };
    for (Index i = 0; i < pixels; ++i) lower(i);
    for (Index i = pixels - 1; i >= 0; --i) lower(i);
    return depths;
}

double contrast_around(const Planes& image, const std::vector<int32_t>& depths) {
    const Shape& shape = image.shape;
    const std::vector<Index> rim = rim_of(depths, shape);
    const auto count = std::max(static_cast<double>(rim.size()), 1.0);
    double variance = 0;
    for (Index channel = 0; channel < shape.channels; ++channel) {
        double total = 0;
        double squares = 0;
        for (const Index i : rim) {
            const double value = image.data[channel * shape.pixels() + i];
            total += value;
            squares += value * value;
        }
        variance += std::max(squares - total * total / count, 0.0) / count;
    }
    return std::sqrt(variance / static_cast<double>(shape.channels));
}

Images filled(Images images, const Planes& holes) {
    const Shape& shape = holes.shape;
    for (Index image = 0; image < shape.batch; ++image) {
        const std::vector<int32_t> depths = depths_of(holes.from(image));
        std::vector<Index> inward;
        for (Index i = 0; i < shape.pixels(); ++i) {
            if (depths[i] > 0 && depths[i] < unbounded_depth) inward.push_back(i);
        }
        if (inward.empty()) continue;
        std::ranges::stable_sort(inward, {}, [&](Index i) { return depths[i]; });
        std::vector<Index> near = rim_of(depths, shape);
        near.insert(near.end(), inward.begin(), inward.end());
        for (Index channel = 0; channel < shape.channels; ++channel) {
            float* plane = &images[(image * shape.channels + channel) * shape.pixels()];
            for (const Index i : inward) {  // to begin with, the mean of the shallower neighbours
                float total = 0;
                float count = 0;
                for_neighbours(i, shape, [&](Index other) {
                    if (depths[other] >= depths[i]) return;
                    total += plane[other];
                    ++count;
                });
                plane[i] = total / count;
            }
            unbend({plane, depths.size()}, shape, inward, near,
                   16 * std::min(depths[inward.back()], 8));
        }
    }
    return images;
}

}  // namespace adm
