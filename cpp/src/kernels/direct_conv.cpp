#include "kernels/direct_conv.h"

#include <algorithm>

namespace adm {
namespace {

// The rows and the sums of one task stay in the second-level cache, and one piece of decoded
// weights in the first.
constexpr Index pixels_per_task = 192;
constexpr Index outputs_at_once = 256;
constexpr Index words_per_piece(bool integers) { return integers ? 128 : 96; }
constexpr Index pixels_narrowed_at_once = 16;
constexpr Index sums_stride = spread_stride(outputs_at_once);

Tasks tasks_of(Machine machine, const Shape& output) {
    // Making a pixel's row costs as much as 40 of its outputs, and making an output's weights as
    // much as 16 of its pixels.
    return soonest_tasks(
               machine, output.batch * output.pixels(), pixels_per_task,
               machine.cuts_of(output.channels),
               [](double pixels, double outputs) { return (pixels + 16) * (outputs + 40); })
        .tasks;
}

}  // namespace

DirectConv::DirectConv(Machine machine, const ConvGeometry& geometry)
    : simd_(machine.simd), geometry_(geometry), tasks_(tasks_of(machine, geometry.output)) {}

Stage DirectConv::plan() const {
    return {tasks_.count(),
            words_per_piece(geometry_.integers) * simd_->panel_width +
                pixels_narrowed_at_once * spread_stride(depth()) +
                tasks_.rows.longest() * (spread_stride(words()) + sums_stride + row_scale_floats)};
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
                      {out.data + i * out.stride, out.stride, out.scales + i});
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

// What the thread's next task will probably read of a part.
Stretch DirectConv::next_inputs(const Source& source, Index task, Index part) const {
    const bool is_pointwise = geometry_.size == 1 && geometry_.stride == 1 && !source.enlarged;
    if (!is_pointwise || tasks_.columns.pieces() > 1 || task + 1 == tasks_.count() ||
        part >= std::ssize(source.parts) || source.parts.at(part).channels == 0)
        return {};
    const auto [data, channels] = source.parts.at(part);
    const Range pixels = tasks_.rows_of(task + 1);
    return stretch_of(data + pixels.first * channels, pixels.count * channels);
}

void DirectConv::run(const ConvOperands& operands, Index task, float* scratch) const {
    const PackedWeights& weights = *operands.weights;
    const Range pixels = tasks_.rows_of(task);
    const Range outputs = tasks_.columns_of(task);
    const Index width = simd_->panel_width;
    const Index stride = spread_stride(words());
    const Index block_words = words_of(block_depth, geometry_.integers);
    float* decoded = scratch;
    float* floats = decoded + words_per_piece(geometry_.integers) * width;
    float* rows = floats + pixels_narrowed_at_once * spread_stride(depth());
    float* sums = rows + tasks_.rows.longest() * stride;
    RowScale* row_scales = row_scales_at(sums + tasks_.rows.longest() * sums_stride);

    make_rows(operands.source, pixels, floats, {rows, stride, row_scales});
    Index products = 0;
    for (Index column = outputs.first, waiting = 0; column < outputs.end(); column += width) {
        const Index panel = column / width;
        const Index columns = std::min(width, outputs.end() - column);
        const ColumnScales scales = geometry_.integers ? weights.scales(panel) : nullptr;
        for (Index start = 0; start < words(); start += words_per_piece(geometry_.integers)) {
            const Index piece = std::min(words_per_piece(geometry_.integers), words() - start);
            const Index first = start / block_words;
            const Index blocks = divide_up(piece, block_words);
            for (Index i = 0; i < blocks; ++i) {
                simd_->decode(weights.type(), weights.block(panel, first + i), scales,
                              decoded + i * block_words * width);
            }
            const bool is_last = start + piece == words();
            const Stretch inputs = next_inputs(operands.source, task, products++);
            const Stretch next_weights{
                weights.block(panel, first + blocks - 1) + weights.block_bytes(),
                blocks * weights.block_bytes()};
            simd_->multiply({.a = {rows + start, stride},
                             .b = decoded,
                             .c = {sums + waiting, sums_stride},
                             .rows = pixels.count,
                             .depth = piece,
                             .columns = columns,
                             .accumulate = start > 0,
                             .scales = scales,
                             .row_scales = is_last ? row_scales : nullptr,
                             .upcoming = inputs.bytes > 0 ? inputs : next_weights});
        }
        waiting += columns;
        if (waiting < outputs_at_once && column + columns < outputs.end()) continue;
        emit(operands, pixels, {column + columns - waiting, waiting}, {sums, sums_stride});
        waiting = 0;
    }
}

}  // namespace adm
