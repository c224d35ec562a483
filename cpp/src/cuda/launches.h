// The arguments of our CUDA kernels. This is plain C++, so a build without CUDA still compiles the
// operations that fill them in.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "base/shape.h"

namespace adm::cuda {

using Half = uint16_t;

constexpr int octet = 8;      // the channels that a thread moves at once
constexpr int cell_side = 8;  // a cell is the square of pixels that one team of threads takes
constexpr int cell_pixels = cell_side * cell_side;
constexpr int chunk = 64;  // the channels that a product takes at once

constexpr int pieces(int total, int piece) { return (total + piece - 1) / piece; }

// An image in memory is f16 [batch][height][width][pitch], with zeros past its channels. Its
// moments follow it: f32 [batch][cell][pitch][sum, sum of squares].
struct Extent {
    int batch = 0;
    int height = 0;
    int width = 0;
    int channels = 0;

    constexpr int pitch() const { return pieces(channels, octet) * octet; }
    constexpr int pixels() const { return height * width; }  // of one image
    constexpr int cells_across() const { return pieces(width, cell_side); }
    constexpr int cells() const { return pieces(height, cell_side) * cells_across(); }  // of one
    constexpr Index halves() const { return Index{batch} * pixels() * pitch(); }
    constexpr Index moment_floats() const { return Index{2} * batch * cells() * pitch(); }
};

// A norm's terms are f32 [batch][Term][channels]. The last two are those of the channel's group.
enum Term : uint8_t { scale, shift, mean, inverse_deviation, term_count };

// Stored images, with the cheap operations that kernels apply as they read.
struct Source {
    struct Part {
        const Half* data = nullptr;
        Extent extent;
    };

    Extent extent;              // as the reader sees it
    std::array<Part, 2> parts;  // concatenated along the channels
    int enlargement = 0;        // the bits that a coordinate loses on its way to a stored pixel
    const float* terms = nullptr;
    bool silu = false;
};

// Where a kernel writes an image and its moments, and what it adds on the way.
struct Target {
    Extent extent;
    Half* data = nullptr;
    const float* bias = nullptr;
    Source addend;  // without terms or SiLU
};

// A convolution's outputs are cut into tiles, each of which a block of threads takes.
struct Tiling {
    int width;
    int count;

    // Each tile reads the input again, which costs about as much as 24 more outputs.
    static constexpr Tiling of(int outputs) {
        Tiling best{128, pieces(outputs, 128)};
        for (int width = 96; width > 0; width -= 32) {
            const int count = pieces(outputs, width);
            if (count * (width + 24) < best.count * (best.width + 24)) best = {width, count};
        }
        return best;
    }
};

struct Convolution {
    Source source;
    const Half* weights = nullptr;  // as tiled_weights lays them out
    int size = 1;
    int stride = 1;
    int padding = 0;
    Target target;
    // With too few cells to fill the GPU, the sum is split. The target is then left to Join.
    int splits = 1;
    float* partial_sums = nullptr;  // [split][batch][cell][pixel][tile][width]

    // A patch is a chunk of the input under one cell. With a halo it serves all nine taps.
    constexpr bool has_halo() const { return size == 3 && stride == 1; }
    constexpr int patches() const {
        return pieces(source.extent.channels, chunk) * (has_halo() ? 1 : size * size);
    }
    constexpr bool is_linear() const { return source.extent.pixels() == 1 && size == 1; }
    constexpr Tiling tiling() const { return Tiling::of(target.extent.channels); }
    constexpr int blocks() const {  // for each split; a block takes two cells
        return pieces(target.extent.batch * target.extent.cells(), 2) * tiling().count;
    }
    constexpr Index split_floats() const {
        return Index{target.extent.batch} * target.extent.cells() * cell_pixels * tiling().count *
               tiling().width;
    }
};

struct Join {
    const float* partial_sums;
    int splits;
    Index split_floats;
    Tiling tiling;
    Target target;
};

struct Resample {
    enum Way : uint8_t {
        copy,
        pool,     // sums 2x2 pixels
        to_even,  // rows and columns, with zeros between
        to_odd,
        total,  // sums all pixels, from the moments of a source that is as stored
    };

    Source source;
    Way way;
    float factor;
    Target target;
};

struct FromPlanes {
    const float* planes;
    Target target;
};

struct ToPlanes {
    Source source;
    float* planes;
};

struct NormTerms {
    Source source;  // as stored
    const float* gain;
    const float* bias;
    const Half* modulation;  // [batch][scale, shift][channels], or null
    float epsilon;
    int groups;
    float* terms;
};

// With n the normalised input and v the gradient of the input if the statistics were constants, a
// norm's gradient is v - mean(v) - n mean(v n), the means being those of a group.
struct NormGradient {
    Source gradient;
    Source input;  // with the norm's terms and SiLU
};

struct NormSums {
    NormGradient of;
    float* sums;  // of v and v n, laid out as moments are
};

struct NormMeans {
    Extent extent;
    int groups;
    const float* sums;
    float* means;  // [batch][v, v n][channels]
};

struct NormBackward {
    NormGradient of;
    const float* means;
    Target target;
};

// Attention's results have no moments.
struct Attention {
    Extent extent;  // of the result
    int heads;
    const Half* qkv;
    Half* out = nullptr;
};

struct AttentionStatistics {
    Attention attention;
    const Half* gradient;
    float* statistics;  // [batch][head][query][log2 of the softmax's sum, sum of P dP]
};

struct AttentionBackward {
    Attention attention;  // whose `out` is shaped like `qkv`
    const Half* gradient;
    const float* statistics;
};

using Launch =
    std::variant<Convolution, Join, Resample, FromPlanes, ToPlanes, NormTerms, NormSums, NormMeans,
                 NormBackward, Attention, AttentionStatistics, AttentionBackward>;

}  // namespace adm::cuda
