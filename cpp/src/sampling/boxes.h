// Rectangles of a batch of images.
#pragma once

#include "base/shape.h"
#include "sampling/images.h"

namespace adm {

struct Box {
    Range rows;
    Range columns;

    Index pixels() const { return rows.count * columns.count; }
    Shape shape(Index batch, Index channels) const {
        return {batch, rows.count, columns.count, channels};
    }
};

inline Box box_of(const Shape& shape) { return {{0, shape.height}, {0, shape.width}}; }

// Of `count` images. Past them, their last row and column are repeated.
void cut_out(const Planes& images, const Box& box, Index count, float* to);
Images cut_out(const Planes& images, const Box& box, Index count);
// The reverse, for as much of the box as lies within `shape`.
void paste(const Planes& cutting, const Box& box, const Shape& shape, float* images);

}  // namespace adm
