#pragma once

#include <vector>

#include "file/config.h"
#include "sampling/images.h"

namespace adm {

// From one length to another: bilinear as PyTorch enlarges, or bicubic as Pillow resizes.
class Resizing {
public:
    Resizing(Index from, Index to, Filter filter);
    // Halfway between block means and the bicubic filter, so it is near whichever made a picture.
    static Resizing reduction(Index to, Index factor);

    // These three work along the middle axis of [lines][length][inner].
    Images apply(std::span<const float> values, Index inner) const;
    Images adjoint(std::span<const float> values, Index inner) const;
    // The v for which apply(adjoint(v)) is `values`. It needs a reduction.
    Images solved(Images values, Index inner) const;

private:
    template <bool IsAdjoint>
    Images filtered(std::span<const float> values, Index inner) const;

    Index from_;
    std::vector<std::vector<std::pair<Index, float>>> taps_;  // old pixels of each new one, weighed
};

Images enlarged(const Planes& small, Index height, Index width, Filter filter);

}  // namespace adm
