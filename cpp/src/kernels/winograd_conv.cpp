#include "kernels/winograd_conv.h"

#include <algorithm>
#include <array>

#include "kernels/group_norm.h"

namespace adm {
namespace {

constexpr Index tiles_transformed_at_once = 8;  // by a task of the first stage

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
      integers_(geometry.integers),
      words_(words_of(inputs_, integers_)),
      tiles_across_(divide_up(output_.width, winograd_tile)),
      tiles_down_(divide_up(output_.height, winograd_tile)),
      tile_count_(output_.batch * tiles_down_ * tiles_across_),
      shares_weights_(should_share_weights(machine, tile_count_, output_.channels)),
      tiles_(split_tiles(machine, shares_weights_, tile_count_, output_.channels)),
      outputs_(split_outputs(machine, shares_weights_, tiles_, output_.channels)),
      shared_tiles_(tile_count_, 1,
                    machine.tasks(divide_up(tile_count_, tiles_transformed_at_once))) {}

WinogradConv::Position WinogradConv::locate(Index tile) const {
    const Index row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * winograd_tile,
            tile % tiles_across_ * winograd_tile};
}

// [pass][point][tile][word], the order in which a task reads it.
WinogradConv::Layout WinogradConv::shared_layout() const {
    const Index point = spread_stride(tile_count_ * pass_words);
    const Index pass = winograd_points * point;
    return {point, pass_words, pass, divide_up(words_, pass_words) * pass, tile_count_};
}

// [point][tile][word]
WinogradConv::Layout WinogradConv::private_layout() const {
    const Index tile = spread_stride(words_);
    const Index point = spread_stride(tiles_.longest() * tile);
    return {point, tile, pass_words, winograd_points * point,
            round_up(tiles_.longest(), cache_line)};
}

// Shared weights are [point][panel][word][panel width].
Index WinogradConv::shared_weights_stride() const {
    return spread_stride(round_up(output_.channels, simd_->panel_width) * words_);
}

// The six columns of a patch, and six points that wait to be narrowed.
Index WinogradConv::patch_floats() const {
    return (winograd_points + winograd_patch) * spread_stride(inputs_);
}

// A task's sums are [point][tile][output].
Index WinogradConv::sums_stride() const {
    return spread_stride(tiles_.longest() * round_up(outputs_.longest(), simd_->panel_width));
}

Index WinogradConv::moments_floats() const {
    const bool is_whole = tile_count_ * tile_pixels == output_.batch * output_.pixels() &&
                          output_.channels % cache_line == 0;
    return is_whole ? tile_count_ * 2 * output_.channels : 0;
}

Index WinogradConv::shared_floats() const {
    return shares_weights_
               ? winograd_points * shared_weights_stride()
               : shared_layout().floats + round_up(winograd_points * tile_count_, cache_line);
}

Stage WinogradConv::plan_shared() const {
    if (shares_weights_)
        return {divide_up(output_.channels, simd_->panel_width) * inputs_ / block_depth, 0};
    return {shared_tiles_.pieces(), patch_floats()};
}

void WinogradConv::run_shared(const ConvOperands& operands, Index task, float* scratch,
                              float* shared) const {
    if (shares_weights_) {
        const PackedWeights& weights = *operands.weights;
        const Index blocks = inputs_ / block_depth;
        const Index width = simd_->panel_width;
        simd_->winograd_weights(
            weights.type(), weights.first_tap(task / blocks, task % blocks), weights.block_bytes(),
            0, width, weights.scales(task / blocks),
            {shared + task * words_of(block_depth, integers_) * width, shared_weights_stride()});
        return;
    }
    const Range tiles = shared_tiles_[task];
    transform_inputs(operands.source, tiles, scratch, shared, tiles.first, shared_layout());
}

Stage WinogradConv::plan() const {
    const Index sums = winograd_points * sums_stride();
    if (shares_weights_) {
        const Layout layout = private_layout();
        return {tiles_.pieces(),
                sums + layout.floats + winograd_points * layout.tiles + patch_floats()};
    }
    return {tiles_.pieces() * outputs_.pieces(),
            sums + winograd_points * spread_stride(pass_words * simd_->panel_width)};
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

// The six pixels from `at` down, which may lie outside the image.
void WinogradConv::transform_column(const Source& source, Position at, Rows out) const {
    const auto [batch, height, width, channels] = source.shape;
    const int halve = source.enlarged ? 1 : 0;
    const float* terms =
        source.affine != nullptr ? source.affine + at.image * norm_term_count * channels : nullptr;
    for (const Source::Part& part : source.parts) {
        if (part.channels == 0) return;
        std::array<const float*, winograd_patch> pixels{};
        for (Index i = 0; i < winograd_patch; ++i) {
            const Index y = at.y + i;
            if (y < 0 || y >= height || at.x < 0 || at.x >= width) continue;
            const Index row = (at.image * height + y) >> halve;
            pixels[i] = part.data + (row * (width >> halve) + (at.x >> halve)) * part.channels;
        }
        const Activation activation{terms, terms != nullptr ? terms + channels : nullptr,
                                    source.silu};
        simd_->winograd_column(pixels.data(), part.channels, activation,
                               winograd_tile * part.channels, out);
        out.data += part.channels;
        if (terms != nullptr) terms += part.channels;
    }
}

// The first of `tiles` goes to `first_row` of each point.
void WinogradConv::transform_inputs(const Source& source, Range tiles, float* patch, float* out,
                                    Index first_row, Layout layout) const {
    const Index stride = spread_stride(inputs_);
    float* floats = patch + winograd_points * stride;
    std::array<float*, winograd_patch> columns{};
    for (Index x = 0; x < winograd_patch; ++x) columns[x] = patch + x * winograd_patch * stride;

    for (Index i = 0; i < tiles.count; ++i) {
        const Position at = locate(tiles.first + i);
        // A patch starts with the last two columns of the one to its left.
        std::rotate(columns.begin(), columns.begin() + winograd_tile, columns.end());
        for (Index x = i > 0 && at.x > 0 ? 2 : 0; x < winograd_patch; ++x)
            transform_column(source, {at.image, at.y - 1, at.x + x - 1}, {columns[x], stride});
        for (Index y = 0; y < winograd_patch; ++y) {
            const Index point = y * winograd_patch;
            const Index row = first_row + i;
            const LeftSide points{.data = out + point * layout.point + row * layout.tile,
                                  .stride = layout.point,
                                  .steps = out + layout.floats + point * layout.tiles + row,
                                  .steps_stride = layout.tiles,
                                  .pass_stride = layout.pass};
            simd_->winograd_row(columns.data(), y * stride, inputs_,
                                integers_ ? LeftSide{floats, stride} : points);
            if (integers_) simd_->narrow({floats, stride}, winograd_patch, inputs_, points);
        }
    }
}

void WinogradConv::transform_outputs(const ConvOperands& operands, Range tiles, Range outputs,
                                     const float* sums) const {
    const Index tile_stride = round_up(outputs.count, simd_->panel_width);
    const Index point_stride = sums_stride();
    for (Index i = 0; i < tiles.count; ++i) {
        const Position at = locate(tiles.first + i);
        Rows moments{operands.tile_moments, output_.channels};
        if (moments.data != nullptr)
            moments.data += (tiles.first + i) * 2 * output_.channels + outputs.first;
        simd_->winograd_output(
            {sums + i * tile_stride, point_stride}, output_.height - at.y, output_.width - at.x,
            operands.sink(output_, at.image, at.y * output_.width + at.x, outputs), moments);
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
    float* steps = inputs + layout.floats;
    float* patch = steps + winograd_points * layout.tiles;

    transform_inputs(operands.source, tiles, patch, inputs, 0, layout);
    for (Index piece = 0; piece < outputs_.pieces(); ++piece) {
        const Range outputs = outputs_[piece];
        const Index tile_stride = round_up(outputs.count, width);
        for (Index point = 0; point < winograd_points; ++point) {
            const auto panel = [&](Index at_point, Index column) {
                return shared + at_point * weights_stride + (outputs.first + column) * words_;
            };
            for (Index column = 0; column < outputs.count; column += width) {
                const bool last = column + width >= outputs.count;
                simd_->multiply(
                    {.a = {inputs + point * layout.point, layout.tile},
                     .b = panel(point, column),
                     .c = {sums + point * point_stride + column, tile_stride},
                     .rows = tiles.count,
                     .depth = words_,
                     .columns = std::min(width, outputs.count - column),
                     .scales = operands.weights->scales((outputs.first + column) / width, point),
                     .steps = steps + point * layout.tiles,
                     .upcoming = last ? panel((point + 1) % winograd_points, 0)
                                      : panel(point, column + width),
                     .upcoming_bytes = words_ * width * Index{sizeof(float)}});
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
    const Index block_words = words_of(block_depth, integers_);
    const Index share = 9 * weights.block_bytes() * (pass_words / block_words) / winograd_points;
    const float* steps = shared + layout.floats + tiles.first;
    float* sums = scratch;
    const Rows transformed{sums + winograd_points * point_stride,
                           spread_stride(pass_words * width)};

    const Index panel = outputs.first / width;
    const Index column = outputs.first % width;
    for (Index start = 0; start < words_; start += pass_words) {
        const Index depth = std::min(pass_words, words_ - start);
        const bool is_last = start + depth == words_;
        for (Index word = 0; word < depth; word += block_words) {
            simd_->winograd_weights(
                weights.type(), weights.first_tap(panel, (start + word) / block_words),
                weights.block_bytes(), column, column + outputs.count, weights.scales(panel),
                {transformed.data + word * width, transformed.stride});
        }
        const float* inputs = shared + start / pass_words * layout.pass + tiles.first * layout.tile;
        const std::byte* next = weights.first_tap(panel, (start + depth) / block_words);
        for (Index point = 0; point < winograd_points; ++point) {
            for (Index i = 0; i < share; i += cache_line * Index{sizeof(float)})
                __builtin_prefetch(next + point * share + i, 0, 2);
            simd_->multiply({.a = {inputs + point * layout.point, layout.tile},
                             .b = transformed.data + point * transformed.stride + column,
                             .c = {sums + point * point_stride, tile_stride},
                             .rows = tiles.count,
                             .depth = depth,
                             .columns = outputs.count,
                             .accumulate = start > 0,
                             .scales = integers_ ? weights.scales(panel, point) + column : nullptr,
                             .steps = is_last ? steps + point * layout.tiles : nullptr,
                             .upcoming = inputs + (point + 1) * layout.point,
                             .upcoming_bytes = tiles.count * pass_words * Index{sizeof(float)}});
        }
    }
    transform_outputs(operands, tiles, outputs, sums);
}

}  // namespace adm
