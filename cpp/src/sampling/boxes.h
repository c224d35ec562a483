// Rectangles of a batch of images.
#pragma once

#include "base/shape.h"
#include "sampling/images.h"

namespace adm {

struct Box {
    Range rows;
    Range columns;

    Index pixels() const { return rows.count * columns.count; }
    Box scaled(Index by) const {
        return {{rows.first * by, rows.count * by}, {columns.first * by, columns.count * by}};
    }
    Shape shape(Index batch, Index channels) const {
        return {batch, rows.count, columns.count, channels};
    }
};

inline Box box_of(const Shape& shape) { return {{0, shape.height}, {0, shape.width}}; }

// Of `count` images. Past them, their last row and column are repeated.
void cut_out(const Planes& images, const Box& box, Index count, float* to);
Images cut_out(const Planes& images, const Box& box, Index count);
// Each image of x, and after its channels those of its own or the only image of `more`.
Images beside(const Planes& x, const Planes& more);
// The reverse of cut_out, for as much of the box as lies within `shape`.
void paste(const Planes& cutting, const Box& box, const Shape& shape, float* images);

}  // namespace adm
