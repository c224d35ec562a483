#include "kernels/direct_conv.h"

#include <algorithm>

namespace adm {
namespace {

// The rows and the sums of one task stay in the second-level cache, and one piece of decoded
// weights in the first.
constexpr Index pixels_per_task = 96;
constexpr Index outputs_at_once = 256;
constexpr Index words_per_piece = 96;
constexpr Index pixels_narrowed_at_once = 8;
constexpr Index sums_stride = spread_stride(outputs_at_once);

Split split_pixels(Machine machine, const Shape& output) {
    const Index pixels = output.batch * output.pixels();
    const Index panels = divide_up(output.channels, machine.simd->panel_width);
    const Index pieces =
        std::max(divide_up(pixels, pixels_per_task), divide_up(2 * machine.threads, panels));
    return {pixels, tile_rows,
            pieces > machine.threads ? round_up(pieces, machine.threads) : pieces};
}

}  // namespace

DirectConv::DirectConv(Machine machine, const ConvGeometry& geometry)
    : simd_(machine.simd),
      geometry_(geometry),
      pixels_(split_pixels(machine, geometry.output)),
      outputs_(geometry.output.channels, simd_->panel_width,
               divide_up(machine.ample_tasks(), pixels_.pieces())) {}

Stage DirectConv::plan() const {
    return {pixels_.pieces() * outputs_.pieces(),
            words_per_piece * simd_->panel_width +
                pixels_narrowed_at_once * spread_stride(depth()) +
                pixels_.longest() * (spread_stride(words()) + sums_stride + 1)};
}

void DirectConv::gather(const Source& source, Range pixels, Rows out) const {
    const auto& [input, output, size, stride, padding, integers] = geometry_;
    for (Index pixel = pixels.first; pixel < pixels.end();) {
        const Index row = pixel / output.width;
        const Index x = pixel % output.width;
        const Index count = std::min(output.width - x, pixels.end() - pixel);
        for (Index tap = 0; tap < size * size; ++tap) {
            const PixelRun run{.image = row / output.height,
                               .y = row % output.height * stride + tap / size - padding,
                               .x = x * stride + tap % size - padding,
                               .count = count,
                               .step = stride};
            float* to = out.data + (pixel - pixels.first) * out.stride + tap * input.channels;
            read_pixels(*simd_, source, run, {0, input.channels}, {to, out.stride});
        }
        pixel += count;
    }
}

void DirectConv::make_rows(const Source& source, Range pixels, float* floats,
                           const LeftSide& out) const {
    if (!geometry_.integers) return gather(source, pixels, {out.data, out.stride});
    const Index stride = spread_stride(depth());
    for (Index i = 0; i < pixels.count; i += pixels_narrowed_at_once) {
        const Index count = std::min(pixels_narrowed_at_once, pixels.count - i);
        gather(source, {pixels.first + i, count}, {floats, stride});
        simd_->narrow({floats, stride}, count, depth(),
                      {out.data + i * out.stride, out.stride, out.steps + i});
    }
}

void DirectConv::emit(const ConvOperands& operands, Range pixels, Range outputs,
                      ConstRows sums) const {
    const Shape& shape = geometry_.output;
    for (Index pixel = pixels.first; pixel < pixels.end();) {
        const Index in_image = pixel % shape.pixels();
        const Index count = std::min(shape.pixels() - in_image, pixels.end() - pixel);
        simd_->emit({sums.data + (pixel - pixels.first) * sums.stride, sums.stride}, count,
                    operands.sink(shape, pixel / shape.pixels(), in_image, outputs));
        pixel += count;
    }
}

void DirectConv::run(const ConvOperands& operands, Index task, float* scratch) const {
    const PackedWeights& weights = *operands.weights;
    const Range pixels = pixels_[task / outputs_.pieces()];
    const Range outputs = outputs_[task % outputs_.pieces()];
    const Index width = simd_->panel_width;
    const Index stride = spread_stride(words());
    const Index block_words = words_of(block_depth, geometry_.integers);
    float* decoded = scratch;
    float* floats = decoded + words_per_piece * width;
    float* rows = floats + pixels_narrowed_at_once * spread_stride(depth());
    float* sums = rows + pixels_.longest() * stride;
    float* steps = sums + pixels_.longest() * sums_stride;

    make_rows(operands.source, pixels, floats, {rows, stride, steps});
    for (Index column = outputs.first, waiting = 0; column < outputs.end(); column += width) {
        const Index panel = column / width;
        const Index columns = std::min(width, outputs.end() - column);
        const ColumnScales scales = geometry_.integers ? weights.scales(panel) : nullptr;
        for (Index start = 0; start < words(); start += words_per_piece) {
            const Index piece = std::min(words_per_piece, words() - start);
            const Index first = start / block_words;
            const Index blocks = divide_up(piece, block_words);
            for (Index i = 0; i < blocks; ++i) {
                simd_->decode(weights.type(), weights.block(panel, first + i), scales,
                              decoded + i * block_words * width);
            }
            const bool is_last = start + piece == words();
            simd_->multiply(
                {.a = {rows + start, stride},
                 .b = decoded,
                 .c = {sums + waiting, sums_stride},
                 .rows = pixels.count,
                 .depth = piece,
                 .columns = columns,
                 .accumulate = start > 0,
                 .scales = scales,
                 .steps = is_last ? steps : nullptr,
                 .upcoming = weights.block(panel, first + blocks - 1) + weights.block_bytes(),
                 .upcoming_bytes = blocks * weights.block_bytes()});
        }
        waiting += columns;
        if (waiting < outputs_at_once && column + columns < outputs.end()) continue;
        emit(operands, pixels, {column + columns - waiting, waiting}, {sums, sums_stride});
        waiting = 0;
    }
}

}  // namespace adm
