#include "kernels/source.h"

#include <algorithm>

#include "kernels/group_norm.h"

namespace adm {
namespace {

constexpr Index pooled_at_once = 16;        // pixels of a row
constexpr Index transposed_at_once = 1024;  // of the longer axis

void fill_zeros(Rows out, Index first, Index end, Index channels) {
    for (Index i = first; i < end; ++i) std::fill_n(out.data + i * out.stride, channels, 0.0F);
}

// `run` is in stored pixels, and lies inside the image.
void read_stored(const Primitives& simd, const Source& source, PixelRun run, Range channels,
                 Rows out) {
    const Shape& shape = source.shape;
    const int halve = source.enlarged ? 1 : 0;
    const Index pixel =
        (run.image * (shape.height >> halve) + run.y) * (shape.width >> halve) + run.x;
    Index part_start = 0;
    for (const Source::Part& part : source.parts) {
        const Index first = std::max(channels.first, part_start);
        const Index count = std::min(channels.end(), part_start + part.channels) - first;
        if (count > 0) {
            const ConstRows from{part.data + pixel * part.channels + (first - part_start),
                                 run.step * part.channels};
            const Rows to{out.data + (first - channels.first), out.stride};
            Activation activation{};
            if (source.affine != nullptr) {
                const float* scale =
                    source.affine + run.image * norm_term_count * shape.channels + first;
                activation = {scale, scale + shape.channels, source.silu};
            }
            simd.activate(from, to, run.count, count, activation);
        }
        part_start += part.channels;
    }
}

void read_enlarged(const Primitives& simd, const Source& source, PixelRun run, Range channels,
                   Rows out) {
    for (Index i = 0; i < run.count; ++i) {
        const Index x = run.x + i * run.step;
        float* to = out.data + i * out.stride;
        if (i > 0 && x / 2 == (x - run.step) / 2) {
            std::copy_n(to - out.stride, channels.count, to);
        } else {
            read_stored(simd, source, {run.image, run.y / 2, x / 2, 1}, channels, {to, 0});
        }
    }
}

}  // namespace

void read_pixels(const Primitives& simd, const Source& source, PixelRun run, Range channels,
                 Rows out) {
    const Shape& shape = source.shape;
    const Index first = std::clamp<Index>(divide_up(-run.x, run.step), 0, run.count);
    const Index end = run.y < 0 || run.y >= shape.height
                          ? first
                          : std::clamp(divide_up(shape.width - run.x, run.step), first, run.count);
    fill_zeros(out, 0, first, channels.count);
    fill_zeros(out, end, run.count, channels.count);
    if (first == end) return;
    run.x += first * run.step;
    run.count = end - first;
    out.data += first * out.stride;
    (source.enlarged ? read_enlarged : read_stored)(simd, source, run, channels, out);
}

Stage plan_copy(const Shape& shape) { return {shape.batch * shape.height, 0}; }

void run_copy(const Primitives& simd, const Source& source, Index task, float* out) {
    const auto [batch, height, width, channels] = source.shape;
    read_pixels(simd, source, {task / height, task % height, 0, width}, {0, channels},
                {out + task * width * channels, channels});
}

Stage plan_average_pool(const Shape& input) {
    return {input.batch * input.height / 2, 2 * pooled_at_once * input.channels};
}

void run_average_pool(const Primitives& simd, const Source& source, Index task, float* scratch,
                      float* out) {
    const auto [batch, height, width, channels] = source.shape;
    const Index image = 2 * task / height;
    const Index y = 2 * task % height;
    float* upper = scratch;
    float* lower = scratch + pooled_at_once * channels;
    for (Index x = 0; x < width; x += pooled_at_once) {
        const Index count = std::min(pooled_at_once, width - x);
        read_pixels(simd, source, {image, y, x, count}, {0, channels}, {upper, channels});
        read_pixels(simd, source, {image, y + 1, x, count}, {0, channels}, {lower, channels});
        for (Index at = 0; at < count * channels; at += 2 * channels) {
            float* to = out + ((task * width + x) * channels + at) / 2;
            for (Index c = at; c < at + channels; ++c)
                to[c - at] =
                    0.25F * (upper[c] + upper[channels + c] + lower[c] + lower[channels + c]);
        }
    }
}

Stage plan_transposition(Index batch, Index rows, Index columns) {
    return {batch * divide_up(std::max(rows, columns), transposed_at_once), 0};
}

void run_transposition(const float* in, Index rows, Index columns, Index task, float* out) {
    const Index length = std::max(rows, columns);
    const Index breadth = std::min(rows, columns);
    const Index pieces = divide_up(length, transposed_at_once);
    const Index image = task / pieces * rows * columns;
    const Range along = Split(length, cache_line, pieces)[task % pieces];
    for (Index across = 0; across < breadth; ++across) {
        for (Index i = along.first; i < along.end(); ++i) {
            const Index planar = image + across * length + i;
            const Index interleaved = image + i * breadth + across;
            rows > columns ? out[planar] = in[interleaved] : out[interleaved] = in[planar];
        }
    }
}

}  // namespace adm
