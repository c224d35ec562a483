#pragma once

#include <array>

#include "kernels/stage.h"

namespace adm {

// Channels-last activations, with the cheap operations that are still owed on them. Kernels apply
// those as they read, so a concatenation, a norm or an enlargement is never written to memory.
struct Source {
    struct Part {
        const float* data = nullptr;  // [batch][height][width][channels], before enlargement
        Index channels = 0;
    };

    Shape shape;                    // as the reader sees it
    std::array<Part, 2> parts;      // concatenated along the channels
    const float* affine = nullptr;  // a norm's terms (group_norm.h)
    bool silu = false;              // after the affine map, which it requires
    bool enlarged = false;          // each stored pixel stands for 2x2

    bool is_plain() const { return affine == nullptr && !enlarged && parts[1].data == nullptr; }
};

// Pixels x, x + step, ... of one row. They may lie outside the image, and then read as zeros.
struct PixelRun {
    Index image;
    Index y;
    Index x;
    Index count;
    Index step = 1;
};

// Writes one row of `out` for each pixel.
void read_pixels(const Primitives& simd, const Source& source, PixelRun run, Range channels,
                 Rows out);

// Writes the source out, as it is or averaged over 2x2 pixels. A task is one row of the result.
Stage plan_copy(const Shape& shape);
void run_copy(const Primitives& simd, const Source& source, Index task, float* out);
Stage plan_average_pool(const Shape& input);
void run_average_pool(const Primitives& simd, const Source& source, Index task, float* scratch,
                      float* out);

// Swaps the two inner axes of [batch][rows][columns].
Stage plan_transposition(Index batch, Index rows, Index columns);
void run_transposition(const float* in, Index rows, Index columns, Index task, float* out);

}  // namespace adm
