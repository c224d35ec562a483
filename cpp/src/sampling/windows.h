// A network sees a large picture through overlapping windows of its own size, whose results are
// blended. So its time is linear in the pixels, and its memory flat.
#pragma once

#include <functional>
#include <span>

#include "sampling/boxes.h"

namespace adm {

// A part of the canvas that is sampled on its own.
struct Region {
    Box box;
    std::vector<Box> windows;  // within the box, from its corner
};

// The window is no larger than the canvas.
Region whole_canvas(const Shape& canvas, const Shape& window);
// Disjoint regions, with just the windows that see a hole. `mask` is one plane, over 0.5 there.
std::vector<Region> around_holes(const Planes& mask, const Shape& canvas, const Shape& window);

// One pass of a network over some windows, which belong to these images of the batch. The first
// `fresh` of them count; the rest repeat one, so that every pass has the same shape.
using WindowPass =
    std::function<Images(const Planes& windows, std::span<const Index> images, Index fresh)>;

// How many of `count` windows each pass takes, if it can take `most`.
inline Index windows_in_a_pass(Index count, Index most) {
    return divide_up(count, divide_up(count, most));
}

// The pixels of the input and of the output, on a side, for each pixel that windows are counted in.
struct Scales {
    Index in = 1;
    Index out = 1;
};

// Gives `channels` for each pixel of x, and zeros where there is no window.
Images blended(const Planes& x, std::span<const Box> windows, Index most, Index channels,
               Scales scales, const WindowPass& pass);

}  // namespace adm
