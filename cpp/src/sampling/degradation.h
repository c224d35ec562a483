#pragma once

#include "base/shape.h"
#include "sampling/images.h"

namespace adm {

// A linear operator A on a batch, and the measurement y = A x that its images must agree with.
//
// Masking, downscaling and greying all take the means of disjoint groups of equal size. So A's
// singular values are all alike, and its pseudo-inverse copies each mean back to its group. The
// canvas may be larger than the image: what lies beyond is in no group, and is simply generated.
class Degradation {
public:
    struct Kind {
        Index factor = 1;    // the side of a block of pixels that is averaged
        bool greys = false;  // the channels are averaged, also those of the measured images
        Planes mask;         // over 0.5 where nothing is measured
    };

    Degradation(const Shape& canvas, const Planes& measured, const Kind& kind);

    Images project(const Images& x) const;            // A+ A x
    const Images& lifted() const { return lifted_; }  // A+ y
    Index group_size() const { return group_size_; }

private:
    static constexpr Index none = -1;

    std::vector<Index> groups_;  // for each value of the canvas, the first value of its group
    Images lifted_;
    Index group_size_;
};

}  // namespace adm
