// The vector code's whole interface. It is compiled once for each instruction set, and the kernels
// above it, compiled once, do the blocking. Only plain data crosses here: an inline function shared
// with that code could be linked from a copy that uses instructions this CPU lacks.
#pragma once

#include <cstddef>
#include <cstdint>

namespace adm {

using Index = int64_t;

constexpr Index tile_rows = 6;     // rows of a product that are kept in registers
constexpr Index block_depth = 32;  // input channels in one block of packed weights
constexpr Index cache_line = 16;   // floats

// Winograd F(4x4, 3x3): a 6x6 patch of input gives 4x4 outputs from 36 products.
constexpr Index winograd_tile = 4;
constexpr Index winograd_patch = 6;
constexpr Index winograd_points = winograd_patch * winograd_patch;

enum class WeightType : uint8_t { f32, f16, bf16, q8_0, q5_0, q4_0 };

// Rows of floats; each row is contiguous.
struct Rows {
    float* data;
    Index stride;
};
struct ConstRows {
    const float* data;
    Index stride;
};

// c[rows][columns] = or += a[rows][depth] * b[depth][panel width], for at most one panel of
// columns. The rows of c must have room for `columns` rounded up to whole vectors.
struct Product {
    ConstRows a;
    const float* b;
    Rows c;
    Index rows;
    Index depth;
    Index columns;
    bool accumulate = false;
    const void* upcoming = nullptr;  // memory to fetch into the cache meanwhile
    Index upcoming_bytes = 0;
};

// y = x * scale + shift, per channel, and then SiLU if asked.
struct Activation {
    const float* scale;
    const float* shift;
    bool silu;
};

// A norm's backward pass. `g` is the gradient of its result, and u that of x * scale + shift.
struct NormPixels {
    const float* g;  // [pixels][channels]
    const float* x;
    Index pixels;
    Index channels;
    Activation activation;
    const float* mean;  // [channels], of each one's group
};

// Where a rectangle of a convolution's output goes, and what is added on the way.
struct Sink {
    float* data;
    const float* residual;    // laid out like data, or null
    const float* bias;        // [channels], or null
    const float* image_bias;  // [channels], or null
    Index channels;
    Index pixel_stride;
    Index row_stride;
};

// The running state of a softmax over one row that arrives in pieces.
struct RunningSoftmax {
    float peak;
    float total;
};

struct Primitives {
    const char* name;
    Index lanes;
    Index panel_width;  // output channels that a product keeps in registers

    void (*multiply)(const Product& product);
    // One packed block to floats [block_depth][panel width].
    void (*decode)(WeightType type, const std::byte* block, float* out);
    void (*activate)(ConstRows in, Rows out, Index pixels, Index channels, Activation activation);
    void (*emit)(ConstRows in, Index pixels, const Sink& sink);
    // Each channel's mean, and its sum of squared deviations from that mean.
    void (*moments)(const float* in, Index pixels, Index channels, float* mean, float* spread);
    // Replaces scores by exp(scale * (score - peak)), and returns the factor by which results from
    // earlier pieces shrink. The row must have room for whole vectors.
    float (*softmax)(float* scores, Index count, float scale, RunningSoftmax& state);
    // Replaces each score by exp(scale * score - offset). Both rows have room for whole vectors.
    void (*exponentiate)(float* scores, const float* offsets, Index count, float scale);
    // Adds each channel's sums of u and of u (x - mean) to sums[2][channels].
    void (*norm_gradient_sums)(const NormPixels& in, float* sums);
    // Adds scale u + corrections[0] + corrections[1] (x - mean) to out[pixels][channels].
    void (*norm_gradient)(const NormPixels& in, const float* corrections, float* out);

    // Some columns, in whole vectors, of nine consecutive packed blocks to
    // [point][block_depth][panel width].
    void (*winograd_weights)(WeightType type, const std::byte* blocks, Index block_bytes,
                             Index first_column, Index end_column, Rows out);
    // One patch of block_depth channels, given by its six rows, to [point][block_depth].
    void (*winograd_input)(const float* const* rows, Index offset, Index pixel_stride, Rows out);
    // [point][channels] to one tile, of which `height` by `width` pixels lie inside the image.
    void (*winograd_output)(ConstRows in, Index height, Index width, const Sink& sink);
};

}  // namespace adm
