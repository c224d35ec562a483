#include "kernels/winograd_conv.h"

#include <algorithm>
#include <array>

namespace adm {
namespace {

// Inputs are activated into a patch of this many tiles and channels, and transformed from there.
constexpr Index patch_tiles = 8;
constexpr Index patch_channels = 128;
constexpr Index patch_pixel_stride = spread_stride(patch_channels);
constexpr Index patch_row_stride = (patch_tiles * winograd_tile + 2) * patch_pixel_stride;
constexpr Index patch_floats = winograd_patch * patch_row_stride;

// The most that one task takes on, so that its sums stay in the second-level cache.
constexpr Index tiles_on_shared_weights = 24;
constexpr Index outputs_on_shared_weights = 128;
constexpr Index tiles_on_shared_inputs = 66;

bool should_share_weights(Machine machine, Index tiles, Index outputs) {
    const bool busies_all = tiles >= 2 * tile_rows * machine.threads;
    return busies_all && tiles >= round_up(outputs, machine.simd->panel_width);
}

Split split_tiles(Machine machine, bool shares_weights, Index tiles, Index outputs) {
    if (shares_weights)
        return {tiles, tile_rows, machine.tasks(divide_up(tiles, tiles_on_shared_weights))};
    const Index panels = divide_up(outputs, machine.simd->panel_width);
    return {
        tiles, tile_rows,
        std::max(divide_up(tiles, tiles_on_shared_inputs), divide_up(2 * machine.threads, panels))};
}

// On shared inputs a task has one panel, or one vector of it where there are too few for the
// threads.
Split split_outputs(Machine machine, bool shares_weights, const Split& tiles, Index outputs) {
    const Index width = machine.simd->panel_width;
    if (shares_weights) return {outputs, width, divide_up(outputs, outputs_on_shared_weights)};
    const bool too_few = tiles.pieces() * divide_up(outputs, width) < machine.threads;
    return {outputs, too_few ? machine.simd->lanes : width, outputs};
}

}  // namespace

bool WinogradConv::handles(const ConvGeometry& geometry) {
    return geometry.size == 3 && geometry.stride == 1 && geometry.padding == 1 &&
           geometry.input.channels % block_depth == 0;
}

WinogradConv::WinogradConv(Machine machine, const ConvGeometry& geometry)
    : simd_(machine.simd),
      output_(geometry.output),
      inputs_(geometry.input.channels),
      tiles_across_(divide_up(output_.width, winograd_tile)),
      tiles_down_(divide_up(output_.height, winograd_tile)),
      tile_count_(output_.batch * tiles_down_ * tiles_across_),
      shares_weights_(should_share_weights(machine, tile_count_, output_.channels)),
      tiles_(split_tiles(machine, shares_weights_, tile_count_, output_.channels)),
      outputs_(split_outputs(machine, shares_weights_, tiles_, output_.channels)) {}

WinogradConv::Position WinogradConv::locate(Index tile) const {
    const Index row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * winograd_tile,
            tile % tiles_across_ * winograd_tile};
}

// [block][point][tile][32], the order in which a task reads it.
WinogradConv::Layout WinogradConv::shared_layout() const {
    const Index point = spread_stride(tile_count_ * block_depth);
    return {.point = point, .tile = block_depth, .block = winograd_points * point};
}

// [point][tile][input]
WinogradConv::Layout WinogradConv::private_layout() const {
    const Index tile = spread_stride(inputs_);
    return {.point = spread_stride(tiles_.longest() * tile), .tile = tile, .block = block_depth};
}

// Shared weights are [point][panel][input][panel width].
Index WinogradConv::shared_weights_stride() const {
    return spread_stride(round_up(output_.channels, simd_->panel_width) * inputs_);
}

// A task's sums are [point][tile][output].
Index WinogradConv::sums_stride() const {
    return spread_stride(tiles_.longest() * round_up(outputs_.longest(), simd_->panel_width));
}

Index WinogradConv::shared_floats() const {
    return shares_weights_ ? winograd_points * shared_weights_stride()
                           : inputs_ / block_depth * shared_layout().block;
}

Stage WinogradConv::plan_shared() const {
    if (shares_weights_)
        return {divide_up(output_.channels, simd_->panel_width) * inputs_ / block_depth, 0};
    return {divide_up(tile_count_, patch_tiles) * divide_up(inputs_, patch_channels), patch_floats};
}

void WinogradConv::run_shared(const ConvOperands& operands, Index task, float* scratch,
                              float* shared) const {
    if (shares_weights_) {
        const PackedWeights& weights = *operands.weights;
        const Index blocks = inputs_ / block_depth;
        const Index width = simd_->panel_width;
        simd_->winograd_weights(weights.type(), weights.first_tap(task / blocks, task % blocks),
                                weights.block_bytes(), 0, width,
                                {shared + task * block_depth * width, shared_weights_stride()});
        return;
    }
    const Index runs = divide_up(tile_count_, patch_tiles);
    const Index tile = task % runs * patch_tiles;
    const Index input = task / runs * patch_channels;
    const Layout layout = shared_layout();
    transform_inputs(operands.source, {tile, std::min(patch_tiles, tile_count_ - tile)},
                     {input, std::min(patch_channels, inputs_ - input)}, scratch,
                     shared + tile * layout.tile, layout);
}

Stage WinogradConv::plan() const {
    const Index sums = winograd_points * sums_stride();
    if (shares_weights_) {
        return {tiles_.pieces(), sums + winograd_points * private_layout().point + patch_floats};
    }
    return {tiles_.pieces() * outputs_.pieces(),
            sums + winograd_points * spread_stride(block_depth * simd_->panel_width)};
}

void WinogradConv::run(const ConvOperands& operands, const float* shared, Index task,
                       float* scratch) const {
    if (shares_weights_) {
        run_on_shared_weights(operands, shared, tiles_[task], scratch);
    } else {
        run_on_shared_inputs(operands, shared, tiles_[task / outputs_.pieces()],
                             outputs_[task % outputs_.pieces()], scratch);
    }
}

// `out` stands for the first of `tiles` and for channel 0.
void WinogradConv::transform_inputs(const Source& source, Range tiles, Range channels, float* patch,
                                    float* out, Layout layout) const {
    std::array<float*, winograd_patch> rows{};
    for (Index y = 0; y < winograd_patch; ++y) rows[y] = patch + y * patch_row_stride;

    for (Index tile = tiles.first; tile < tiles.end();) {
        const Position at = locate(tile);
        const Index run =
            std::min({patch_tiles, tiles.end() - tile, tiles_across_ - at.x / winograd_tile});
        for (Index first = channels.first; first < channels.end(); first += patch_channels) {
            const Index count = std::min(patch_channels, channels.end() - first);
            for (Index y = 0; y < winograd_patch; ++y) {
                read_pixels(*simd_, source,
                            {at.image, at.y + y - 1, at.x - 1, run * winograd_tile + 2},
                            {first, count}, {rows[y], patch_pixel_stride});
            }
            for (Index i = 0; i < run; ++i) {
                float* tile_out = out + (tile + i - tiles.first) * layout.tile;
                for (Index c = 0; c < count; c += block_depth) {
                    simd_->winograd_input(
                        rows.data(), i * winograd_tile * patch_pixel_stride + c, patch_pixel_stride,
                        {tile_out + (first + c) / block_depth * layout.block, layout.point});
                }
            }
        }
        tile += run;
    }
}

void WinogradConv::transform_outputs(const ConvOperands& operands, Range tiles, Range outputs,
                                     const float* sums) const {
    const Index tile_stride = round_up(outputs.count, simd_->panel_width);
    const Index point_stride = sums_stride();
    for (Index i = 0; i < tiles.count; ++i) {
        const Position at = locate(tiles.first + i);
        simd_->winograd_output(
            {sums + i * tile_stride, point_stride}, output_.height - at.y, output_.width - at.x,
            operands.sink(output_, at.image, at.y * output_.width + at.x, outputs));
    }
}

void WinogradConv::run_on_shared_weights(const ConvOperands& operands, const float* shared,
                                         Range tiles, float* scratch) const {
    const Index width = simd_->panel_width;
    const Layout layout = private_layout();
    const Index weights_stride = shared_weights_stride();
    const Index point_stride = sums_stride();
    float* sums = scratch;
    float* inputs = sums + winograd_points * point_stride;
    float* patch = inputs + winograd_points * layout.point;

    transform_inputs(operands.source, tiles, {0, inputs_}, patch, inputs, layout);
    for (Index piece = 0; piece < outputs_.pieces(); ++piece) {
        const Range outputs = outputs_[piece];
        const Index tile_stride = round_up(outputs.count, width);
        for (Index point = 0; point < winograd_points; ++point) {
            const auto panel = [&](Index at_point, Index column) {
                return shared + at_point * weights_stride + (outputs.first + column) * inputs_;
            };
            for (Index column = 0; column < outputs.count; column += width) {
                const bool last = column + width >= outputs.count;
                simd_->multiply({.a = {inputs + point * layout.point, layout.tile},
                                 .b = panel(point, column),
                                 .c = {sums + point * point_stride + column, tile_stride},
                                 .rows = tiles.count,
                                 .depth = inputs_,
                                 .columns = std::min(width, outputs.count - column),
                                 .upcoming = last ? panel((point + 1) % winograd_points, 0)
                                                  : panel(point, column + width),
                                 .upcoming_bytes = inputs_ * width * Index{sizeof(float)}});
            }
        }
        transform_outputs(operands, tiles, outputs, sums);
    }
}

void WinogradConv::run_on_shared_inputs(const ConvOperands& operands, const float* shared,
                                        Range tiles, Range outputs, float* scratch) const {
    const PackedWeights& weights = *operands.weights;
    const Index width = simd_->panel_width;
    const Layout layout = shared_layout();
    const Index point_stride = sums_stride();
    const Index tile_stride = round_up(outputs.count, width);
    const Index blocks = inputs_ / block_depth;
    const Index share = 9 * weights.block_bytes() / winograd_points;
    float* sums = scratch;
    const Rows transformed{sums + winograd_points * point_stride,
                           spread_stride(block_depth * width)};

    const Index panel = outputs.first / width;
    const Index column = outputs.first % width;
    for (Index block = 0; block < blocks; ++block) {
        const float* inputs = shared + block * layout.block + tiles.first * layout.tile;
        simd_->winograd_weights(weights.type(), weights.first_tap(panel, block),
                                weights.block_bytes(), column, column + outputs.count, transformed);
        const std::byte* next = weights.first_tap(panel, std::min(block + 1, blocks - 1));
        for (Index point = 0; point < winograd_points; ++point) {
            for (Index i = 0; i < share; i += cache_line * Index{sizeof(float)})
                __builtin_prefetch(next + point * share + i, 0, 2);
            simd_->multiply({.a = {inputs + point * layout.point, layout.tile},
                             .b = transformed.data + point * transformed.stride + column,
                             .c = {sums + point * point_stride, tile_stride},
                             .rows = tiles.count,
                             .depth = block_depth,
                             .columns = outputs.count,
                             .accumulate = block > 0,
                             .upcoming = inputs + (point + 1) * layout.point,
                             .upcoming_bytes = tiles.count * block_depth * Index{sizeof(float)}});
        }
    }
    transform_outputs(operands, tiles, outputs, sums);
}

}  // namespace adm
