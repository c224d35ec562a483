#include "kernels/winograd_conv.h"

#include <algorithm>
#include <array>

#include "kernels/group_norm.h"

namespace adm {
namespace {

constexpr Index tiles_transformed_at_once = 8;  // by a task of the first stage

// At once, on shared weights. A product's part of a panel stays in the first level of cache.
constexpr Index most_outputs = 256;
constexpr Index most_words = 128;

using Shared = WinogradPlan::Shared;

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
      plan_(soonest_winograd_plan(machine, tile_count_, inputs_, output_.channels)),
      outputs_at_once_(plan_.shared == Shared::weights ? most_outputs : simd_->panel_width),
      shared_tiles_(tile_count_, 1,
                    round_up(divide_up(tile_count_, tiles_transformed_at_once), machine.threads)) {}

WinogradConv::Position WinogradConv::locate(Index tile) const {
    const Index row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * winograd_tile,
            tile % tiles_across_ * winograd_tile};
}

// On shared weights it is [point][tile][word]. Otherwise a task reads a pass at a time, and it is
// [pass][point][tile][word].
WinogradConv::Layout WinogradConv::inputs_layout() const {
    const Index tiles = plan_.shared == Shared::inputs ? tile_count_ : plan_.tasks.rows.longest();
    if (plan_.shared == Shared::weights) {
        const Index tile = spread_stride(words_);
        const Index point = spread_stride(tiles * tile);
        return {point, tile, pass_words, winograd_points * point, tiles};
    }
    const Index point = spread_stride(tiles * pass_words);
    const Index pass = winograd_points * point;
    return {point, pass_words, pass, divide_up(words_, pass_words) * pass, tiles};
}

Index WinogradConv::inputs_floats() const {
    const Layout layout = inputs_layout();
    return layout.floats + round_up(winograd_points * layout.tiles * row_scale_floats, cache_line);
}

// Shared weights are [point][panel][word][panel width].
Index WinogradConv::shared_weights_stride() const {
    return spread_stride(round_up(output_.channels, simd_->panel_width) * words_);
}

// The six columns of a patch, and twelve points that wait to be narrowed.
Index WinogradConv::patch_floats() const {
    return (winograd_points + 2 * winograd_patch) * spread_stride(inputs_);
}

// A task's sums are [point][tile][output].
Index WinogradConv::sums_stride() const {
    return spread_stride(
        plan_.tasks.rows.longest() *
        std::min(outputs_at_once_, round_up(output_.channels, simd_->panel_width)));
}

Index WinogradConv::moments_floats() const {
    const bool is_whole = tile_count_ * tile_pixels == output_.batch * output_.pixels() &&
                          output_.channels % cache_line == 0;
    return is_whole ? tile_count_ * 2 * output_.channels : 0;
}

Index WinogradConv::shared_floats() const {
    if (plan_.shared == Shared::weights) return winograd_points * shared_weights_stride();
    return plan_.shared == Shared::inputs ? inputs_floats() : cache_line;  // no tensor is empty
}

Stage WinogradConv::plan_shared() const {
    if (plan_.shared == Shared::weights)
        return {divide_up(output_.channels, simd_->panel_width) * inputs_ / block_depth, 0};
    return {plan_.shared == Shared::inputs ? shared_tiles_.pieces() : 0, patch_floats()};
}

void WinogradConv::run_shared(const ConvOperands& operands, Index task, float* scratch,
                              float* shared) const {
    if (plan_.shared == Shared::weights) {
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
    transform_inputs(operands.source, tiles, scratch, shared, tiles.first);
}

// A task's memory holds its sums, its own inputs, and then by turns a patch and its own weights.
Stage WinogradConv::plan() const {
    const Index weights = plan_.shared == Shared::weights
                              ? 0
                              : winograd_points * spread_stride(pass_words * simd_->panel_width);
    const Index inputs = plan_.shared == Shared::inputs ? 0 : inputs_floats();
    return {plan_.tasks.count(),
            winograd_points * sums_stride() + inputs + std::max(patch_floats(), weights)};
}

void WinogradConv::run(const ConvOperands& operands, const float* shared, Index task,
                       float* scratch) const {
    const PackedWeights& weights = *operands.weights;
    const Range tiles = plan_.tasks.rows_of(task);
    const Range all = plan_.tasks.columns_of(task);
    const Layout layout = inputs_layout();
    float* sums = scratch;
    float* own_inputs = sums + winograd_points * sums_stride();
    float* room = own_inputs;
    Inputs inputs{};
    if (plan_.shared == Shared::inputs) {
        inputs = {shared + tiles.first * layout.tile,
                  row_scales_at(shared + layout.floats) + tiles.first, tiles.count};
    } else {
        room += inputs_floats();
        transform_inputs(operands.source, tiles, room, own_inputs, 0);
        inputs = {own_inputs, row_scales_at(own_inputs + layout.floats), tiles.count};
    }
    const Split pieces(all.count, simd_->panel_width, divide_up(all.count, outputs_at_once_));
    for (Index piece = 0; piece < pieces.pieces(); ++piece) {
        const Range outputs{all.first + pieces[piece].first, pieces[piece].count};
        if (plan_.shared == Shared::weights) {
            multiply_by_shared_weights(weights, shared, inputs, outputs, sums);
        } else if (integers_ && simd_->multiply_few_tiles != nullptr &&
                   tiles.count <= most_few_tiles) {
            multiply_few_tiles(weights, inputs, outputs, sums);
        } else {
            multiply_by_own_weights(weights, room, inputs, outputs, sums);
        }
        transform_outputs(operands, tiles, outputs, sums);
    }
}

// The six pixels from `at` down, which may lie outside the image.
void WinogradConv::transform_column(const Source& source, Position at, Rows out) const {
    const auto [batch, height, width, channels] = source.shape;
    if (at.x < 0 || at.x >= width) {
        std::fill_n(out.data, winograd_patch * out.stride, 0.0F);
        return;
    }
    const int halve = source.enlarged ? 1 : 0;
    const float* terms =
        source.affine != nullptr ? source.affine + at.image * norm_term_count * channels : nullptr;
    for (const Source::Part& part : source.parts) {
        if (part.channels == 0) return;
        std::array<const float*, winograd_patch> pixels{};
        for (Index i = 0; i < winograd_patch; ++i) {
            const Index y = at.y + i;
            if (y < 0 || y >= height) continue;
            const Index row = (at.image * height + y) >> halve;
            pixels[i] = part.data + (row * (width >> halve) + (at.x >> halve)) * part.channels;
        }
        const Activation activation{terms, terms != nullptr ? terms + channels : nullptr,
                                    source.silu};
        simd_->winograd_column(pixels.data(), part.channels, activation, integers_,
                               winograd_tile * part.channels, out);
        out.data += part.channels;
        if (terms != nullptr) terms += part.channels;
    }
}

// The first of `tiles` goes to `first_row` of each point.
void WinogradConv::transform_inputs(const Source& source, Range tiles, float* patch, float* out,
                                    Index first_row) const {
    const Layout layout = inputs_layout();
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
        const Index row = first_row + i;
        simd_->winograd_rows(
            columns.data(), inputs_, {floats, stride},
            {.data = out + row * layout.tile,
             .stride = layout.point,
             .scales = integers_ ? row_scales_at(out + layout.floats) + row : nullptr,
             .scales_stride = layout.tiles,
             .pass_stride = layout.pass});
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

void WinogradConv::multiply_by_shared_weights(const PackedWeights& weights, const float* shared,
                                              Inputs inputs, Range outputs, float* sums) const {
    const Index width = simd_->panel_width;
    const Layout layout = inputs_layout();
    const Index weights_stride = shared_weights_stride();
    const Index point_stride = sums_stride();
    const Split depths(words_, half_block, divide_up(words_, most_words));
    for (Index point = 0; point < winograd_points; ++point) {
        for (Index column = 0; column < outputs.count; column += width) {
            const auto panel = [&](Index of_point, Index from_column) {
                return shared + of_point * weights_stride + (outputs.first + from_column) * words_;
            };
            for (Index i = 0; i < depths.pieces(); ++i) {
                const Range depth = depths[i];
                const bool is_last = depth.end() == words_;
                const float* next = is_last && column + width >= outputs.count
                                        ? panel((point + 1) % winograd_points, 0)
                                        : panel(point, column) + depth.end() * width;
                simd_->multiply(
                    {.a = {inputs.data + point * layout.point + depth.first, layout.tile},
                     .b = panel(point, column) + depth.first * width,
                     .c = {sums + point * point_stride + column, round_up(outputs.count, width)},
                     .rows = inputs.tiles,
                     .depth = depth.count,
                     .columns = std::min(width, outputs.count - column),
                     .accumulate = i > 0,
                     .scales = weights.scales((outputs.first + column) / width),
                     .row_scales = is_last ? inputs.scales + point * layout.tiles : nullptr,
                     .upcoming = stretch_of(next, depths.longest() * width)});
            }
        }
    }
}

void WinogradConv::multiply_by_own_weights(const PackedWeights& weights, float* room, Inputs inputs,
                                           Range outputs, float* sums) const {
    const Index width = simd_->panel_width;
    const Layout layout = inputs_layout();
    const Index point_stride = sums_stride();
    const Index block_words = words_of(block_depth, integers_);
    const Index share = 9 * weights.block_bytes() * (pass_words / block_words) / winograd_points;
    const Index stride = spread_stride(pass_words * width);
    const Index panel = outputs.first / width;
    const Index column = outputs.first % width;
    for (Index start = 0; start < words_; start += pass_words) {
        const Index depth = std::min(pass_words, words_ - start);
        const bool is_last = start + depth == words_;
        for (Index word = 0; word < depth; word += block_words) {
            simd_->winograd_weights(weights.type(),
                                    weights.first_tap(panel, (start + word) / block_words),
                                    weights.block_bytes(), column, column + outputs.count,
                                    weights.scales(panel), {room + word * width, stride});
        }
        const float* pass = inputs.data + start / pass_words * layout.pass;
        const std::byte* next = weights.first_tap(panel, (start + depth) / block_words);
        for (Index point = 0; point < winograd_points; ++point) {
            simd_->multiply({.a = {pass + point * layout.point, layout.tile},
                             .b = room + point * stride + column,
                             .c = {sums + point * point_stride, width},
                             .rows = inputs.tiles,
                             .depth = depth,
                             .columns = outputs.count,
                             .accumulate = start > 0,
                             .scales = integers_ ? weights.scales(panel) + column : nullptr,
                             .row_scales = is_last ? inputs.scales + point * layout.tiles : nullptr,
                             .upcoming = {next + point * share, share}});
        }
    }
}

void WinogradConv::multiply_few_tiles(const PackedWeights& weights, Inputs inputs, Range outputs,
                                      float* sums) const {
    const Index width = simd_->panel_width;
    const Layout layout = inputs_layout();
    const Index point_stride = sums_stride();
    const Index panel = outputs.first / width;
    const Index column = outputs.first % width;
    std::fill_n(sums, winograd_points * point_stride, 0.0F);
    for (Index start = 0; start < words_; start += pass_words) {
        simd_->multiply_few_tiles(
            {.type = weights.type(),
             .blocks = weights.first_tap(panel, start / half_block),
             .block_bytes = weights.block_bytes(),
             .first_column = column,
             .end_column = column + outputs.count,
             .scales = weights.scales(panel),
             .inputs = {inputs.data + start / pass_words * layout.pass, layout.point},
             .sums = {sums, point_stride},
             .tiles = inputs.tiles,
             .words = std::min(pass_words, words_ - start)});
    }
    // A product of no depth turns the sums into floats.
    for (Index point = 0; point < winograd_points; ++point) {
        simd_->multiply({.c = {sums + point * point_stride, width},
                         .rows = inputs.tiles,
                         .columns = outputs.count,
                         .accumulate = true,
                         .scales = weights.scales(panel) + column,
                         .row_scales = inputs.scales + point * layout.tiles});
    }
}

}  // namespace adm
