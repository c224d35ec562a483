// The vector code's whole interface. It is compiled once for each instruction set, and the kernels
// above it, compiled once, do the blocking. Only plain data crosses here: an inline function shared
// with that code could be linked from a copy that uses instructions this CPU lacks.
#pragma once

#include <cstddef>
#include <cstdint>

namespace adm {

using Index = int64_t;

constexpr Index block_depth = 32;  // input channels in one block of packed weights
constexpr Index half_block = block_depth / 2;
constexpr Index cache_line = 16;  // floats

// Winograd F(4x4, 3x3): a 6x6 patch of input gives 4x4 outputs from 36 products.
constexpr Index winograd_tile = 4;
constexpr Index winograd_patch = 6;
constexpr Index winograd_points = winograd_patch * winograd_patch;

// A product runs on floats or on 16-bit integers, and either way on 32-bit words. An integer word
// holds the values k and k + 16 of a block of 32, so the depth in words is halved.
//
// Each row of the left side and each column of the right is scaled to a length of its own. By the
// Cauchy-Schwarz inequality no sum, nor any part of one, then passes the product of the lengths.
// Rounding adds at most 384 to a length at the greatest depth, and 1400 to a transformed filter's.
constexpr Index greatest_integer_depth = Index{9} * 65536;
constexpr float row_length = 32300;
constexpr float column_length = 64000;
static_assert((row_length + 400.0) * (column_length + 1400.0) < INT32_MAX);
// A value of each side can be added, and a filter's centre is at most 9/4 of its largest point.
constexpr float largest_in_row = 18200;
constexpr float largest_in_column = 14500;
static_assert(largest_in_row + largest_in_column + 10 < INT16_MAX &&
              2.25 * largest_in_column + 10 < INT16_MAX);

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

// What goes with a row of integers.
struct RowScale {
    float step;       // what a unit is worth
    uint32_t excess;  // for paired_matmul.h
};

// Where the left side of a product is written. A row is cut into passes of pass_words.
constexpr Index pass_words = 64;
struct LeftSide {
    float* data;
    Index stride;
    RowScale* scales = nullptr;  // null for floats
    Index scales_stride = 1;
    Index pass_stride = pass_words;
};

// For a panel of integer columns: [what to multiply each by, what its unit is worth][panel width].
// Null stands for floats.
using ColumnScales = const float*;

struct Stretch {
    const void* data = nullptr;
    Index bytes = 0;
};

// c[rows][columns] = or += a[rows][depth] * b[depth][panel width], for at most one panel of
// columns. The rows of c must have room for `columns` rounded up to whole vectors.
struct Product {
    ConstRows a;
    const float* b;
    Rows c;
    Index rows;
    Index depth;  // in words
    Index columns;
    bool accumulate = false;
    ColumnScales scales = nullptr;
    const RowScale* row_scales = nullptr;  // Without them, integer sums stay integers.
    Stretch upcoming;                      // to fetch into the cache meanwhile
};

// Adds one pass of all 36 integer products of a few tiles to their sums, which stay integers.
constexpr Index most_few_tiles = 4;
struct FewTiles {
    WeightType type;
    const std::byte* blocks;  // of a panel, nine for each 16 words
    Index block_bytes;
    Index first_column;
    Index end_column;
    ColumnScales scales;
    ConstRows inputs;  // [point][tile][pass_words]
    Rows sums;         // [point][tile][panel width]
    Index tiles;
    Index words;
};

// y = x * scale + shift, per channel, and then SiLU if asked.
struct Activation {
    const float* scale;  // null: none of this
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
    float residual_scale;
    bool streams;  // past the caches, where a vector is a whole line. Its pixels start on lines.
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
    Index tile_rows;    // and rows

    // That multiply faster than floats. What is made `for_integers` needs only four digits.
    bool has_integers;

    void (*multiply)(const Product& product);
    // One packed block to [its words][panel width].
    void (*decode)(WeightType type, const std::byte* block, ColumnScales scales, float* out);
    // Rows of floats to integers, perhaps in place. The depth is a multiple of 32.
    void (*narrow)(ConstRows in, Index rows, Index depth, const LeftSide& out);
    // Rows to the columns of [channels][panel width]. The last row pads the panel.
    void (*make_panel)(ConstRows in, Index rows, Index channels, float* panel);
    // Adds [block_depth][panel width] floats to [sum of squares, largest magnitude][panel width].
    void (*measure)(const float* block, float* sizes);
    void (*activate)(ConstRows in, Rows out, Index pixels, Index channels, Activation activation);
    void (*emit)(ConstRows in, Index pixels, const Sink& sink);
    // Each channel's mean, and its sum of squared deviations from that mean.
    void (*moments)(const float* in, Index pixels, Index channels, float* mean, float* spread);
    // Replaces scores by exp(scale * (score - peak)), and returns the factor by which results from
    // earlier pieces shrink. The row must have room for whole vectors.
    float (*softmax)(float* scores, Index count, float scale, bool for_integers,
                     RunningSoftmax& state);
    // Replaces each score by exp(scale * score - offset). Both rows have room for whole vectors.
    void (*exponentiate)(float* scores, const float* offsets, Index count, float scale);
    // Adds each channel's sums of u and of u (x - mean) to sums[2][channels].
    void (*norm_gradient_sums)(const NormPixels& in, float* sums);
    // Adds scale u + corrections[0] + corrections[1] (x - mean) to out[pixels][channels].
    void (*norm_gradient)(const NormPixels& in, const float* corrections, float* out);

    // Some columns, in whole vectors, of nine consecutive packed blocks to
    // [point][words][panel width].
    void (*winograd_weights)(WeightType type, const std::byte* blocks, Index block_bytes,
                             Index first_column, Index end_column, ColumnScales scales, Rows out);
    // Null where there are too few registers for it.
    void (*multiply_few_tiles)(const FewTiles& few);
    // Activates one column of a patch, and transforms it down into six rows. A null pixel is
    // zeros; the second is never null. The memory `ahead` floats further on is wanted soon.
    void (*winograd_column)(const float* const* pixels, Index channels, Activation activation,
                            bool for_integers, Index ahead, Rows out);
    // Transforms six such columns across, into the 36 points. Integers are made by way of twelve
    // rows of `floats`, which has the columns' stride.
    void (*winograd_rows)(const float* const* columns, Index channels, Rows floats,
                          const LeftSide& out);
    // [point][channels] to one tile, of which `height` by `width` pixels lie inside the image.
    // Unless `moments.data` is null, a whole tile's mean and spread go to its two rows.
    void (*winograd_output)(ConstRows in, Index height, Index width, const Sink& sink,
                            Rows moments);
};

}  // namespace adm
