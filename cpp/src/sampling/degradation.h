#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/shape.h"

namespace adm {

// A linear operator A, and the measurement y = A x that a restored image must agree with.
//
// Masking, downscaling and greying all take the means of disjoint groups of equal size. So A's
// singular values are all alike, and its pseudo-inverse copies each mean back to its group. The
// canvas may be larger than the image: what lies beyond is in no group, and is simply generated.
class Degradation {
public:
    static constexpr int32_t unobserved = -1;

    // `mask` has one plane, which is over 0.5 where pixels are to be generated.
    static Degradation masking(const Shape& canvas, const Planes& image, const float* mask);
    static Degradation downscaling(const Shape& canvas, const Planes& image, Index factor);
    // An image with colours loses them.
    static Degradation greying(const Shape& canvas, const Planes& image);

    std::vector<double> apply(std::span<const float> x) const;
    int32_t group_of(size_t index) const { return groups_[index]; }
    double measured(int32_t group) const { return measured_[group]; }
    Index group_size() const { return group_size_; }

private:
    // The pixel of the measured image to which a value of the canvas contributes.
    struct Place {
        Index channel;
        Index y;
        Index x;
    };

    Degradation(const Shape& canvas, const Planes& image, Index group_size,
                const std::function<Place(Place)>& place_of);

    std::vector<int32_t> groups_;
    std::vector<float> measured_;
    Index group_size_;
};

}  // namespace adm
