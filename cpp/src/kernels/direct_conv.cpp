#include "kernels/direct_conv.h"

#include <algorithm>

namespace adm {
namespace {

// The patches and the sums of one task stay in the second-level cache, and one panel of decoded
// weights in the first.
constexpr Index pixels_per_task = 96;
constexpr Index outputs_per_task = 512;
constexpr Index depth_per_pass = 192;
constexpr Index patch_stride = spread_stride(depth_per_pass);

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
               std::max(divide_up(geometry.output.channels, outputs_per_task),
                        divide_up(machine.ample_tasks(), pixels_.pieces()))),
      sums_stride_(spread_stride(round_up(outputs_.longest(), simd_->panel_width))) {}

Stage DirectConv::plan() const {
    return {
        pixels_.pieces() * outputs_.pieces(),
        depth_per_pass * simd_->panel_width + pixels_.longest() * (patch_stride + sums_stride_)};
}

void DirectConv::gather(const Source& source, Range pixels, Range depth, Rows out) const {
    const auto& [input, output, size, stride, padding] = geometry_;
    for (Index pixel = pixels.first; pixel < pixels.end();) {
        const Index row = pixel / output.width;
        const Index x = pixel % output.width;
        const Index count = std::min(output.width - x, pixels.end() - pixel);
        for (Index k = depth.first; k < depth.end();) {
            const Index tap = k / input.channels;
            const Index first = k % input.channels;
            const Range channels{first, std::min(input.channels - first, depth.end() - k)};
            const PixelRun run{.image = row / output.height,
                               .y = row % output.height * stride + tap / size - padding,
                               .x = x * stride + tap % size - padding,
                               .count = count,
                               .step = stride};
            float* to = out.data + (pixel - pixels.first) * out.stride + (k - depth.first);
            read_pixels(*simd_, source, run, channels, {to, out.stride});
            k += channels.count;
        }
        pixel += count;
    }
}

void DirectConv::run(const ConvOperands& operands, Index task, float* scratch) const {
    const PackedWeights& weights = *operands.weights;
    const Range pixels = pixels_[task / outputs_.pieces()];
    const Range outputs = outputs_[task % outputs_.pieces()];
    const Index width = simd_->panel_width;
    float* decoded = scratch;
    float* patches = decoded + depth_per_pass * width;
    float* sums = patches + pixels_.longest() * patch_stride;

    const Index whole_depth = geometry_.size * geometry_.size * geometry_.input.channels;
    for (Index start = 0; start < whole_depth; start += depth_per_pass) {
        const Index depth = std::min(depth_per_pass, whole_depth - start);
        const Index first_block = start / block_depth;
        const Index blocks = divide_up(depth, block_depth);
        gather(operands.source, pixels, {start, depth}, {patches, patch_stride});
        for (Index column = outputs.first; column < outputs.end(); column += width) {
            const Index panel = column / width;
            for (Index i = 0; i < blocks; ++i) {
                simd_->decode(weights.type(), weights.block(panel, first_block + i),
                              decoded + i * block_depth * width);
            }
            const Index next_panel = std::min(panel + 1, weights.panels() - 1);
            simd_->multiply({.a = {patches, patch_stride},
                             .b = decoded,
                             .c = {sums + (column - outputs.first), sums_stride_},
                             .rows = pixels.count,
                             .depth = depth,
                             .columns = std::min(width, outputs.end() - column),
                             .accumulate = start > 0,
                             .upcoming = weights.block(next_panel, first_block),
                             .upcoming_bytes = blocks * weights.block_bytes()});
        }
    }

    const Shape& shape = geometry_.output;
    for (Index pixel = pixels.first; pixel < pixels.end();) {
        const Index in_image = pixel % shape.pixels();
        const Index count = std::min(shape.pixels() - in_image, pixels.end() - pixel);
        simd_->emit({sums + (pixel - pixels.first) * sums_stride_, sums_stride_}, count,
                    operands.sink(shape, pixel / shape.pixels(), in_image, outputs));
        pixel += count;
    }
}

}  // namespace adm
