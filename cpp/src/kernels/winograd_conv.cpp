#include "kernels/winograd_conv.h"

#include <algorithm>
#include <array>

#include "kernels/group_norm.h"

namespace adm {
namespace {

constexpr Index tiles_transformed_at_once = 8;  // by a task of the first stage

// The most that one task takes on. More tiles read the weights less often, but the sums of all
// threads must stay in the caches.
Index tiles_on_shared_weights(Machine machine) {
    return std::clamp<Index>(192 / machine.threads, 24, 96);
}
constexpr Index outputs_on_shared_weights = 256;
constexpr Index tiles_on_shared_inputs = 72;
constexpr Index words_on_shared_weights =
    128;  // of one product, whose panel stays in the first level

// A task's cost, in products of one tile with one output. Transforming a tile's inputs costs as
// much as 50 outputs. An output's weights cost 4 tiles to fetch, or 8 to transform.
double cost_on_shared_weights(Index tiles, Index outputs) {
    return static_cast<double>(tiles * 50 + (tiles + 4) * outputs);
}
double cost_on_shared_inputs(Machine machine, Index tiles, Index outputs) {
    const bool is_narrow = outputs < machine.simd->panel_width && tiles > most_few_tiles;
    return ((is_narrow ? 1.6 : 1.05) * static_cast<double>(tiles) + 8) *
           static_cast<double>(outputs);
}

}  // namespace

// On shared weights a task has all outputs. On shared inputs it has one panel, or one vector of it.
WinogradConv::Plan WinogradConv::soonest_plan(Machine machine, Index tiles, Index channels) {
    const Index lanes = machine.simd->lanes;
    const Index width = machine.simd->panel_width;
    const Index outputs = round_up(channels, lanes);
    const std::array all{Split(channels, width, 1)};
    const std::array parts{Split(channels, width, channels), Split(channels, lanes, channels)};
    const auto on_weights = [&](Index rows, Index) {
        return cost_on_shared_weights(rows, outputs);
    };
    const auto on_inputs = [&](Index rows, Index columns) {
        return cost_on_shared_inputs(machine, rows, round_up(columns, lanes));
    };
    const Tasks weights =
        soonest_tasks(machine, tiles, tiles_on_shared_weights(machine), all, on_weights);
    const Tasks inputs = soonest_tasks(machine, tiles, tiles_on_shared_inputs, parts, on_inputs);
    // What is shared goes through a slower cache, which adds to the first stage.
    const auto span = [&](const Tasks& tasks, auto cost, Index first_stage) {
        return machine.span(tasks.count(), cost(tasks.rows.longest(), tasks.columns.longest())) +
               static_cast<double>(first_stage / machine.threads);
    };
    const bool shares_weights =
        span(weights, on_weights, 20 * outputs) < span(inputs, on_inputs, 70 * tiles);
    return {shares_weights, shares_weights ? weights : inputs};
}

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
      plan_(soonest_plan(machine, tile_count_, output_.channels)),
      outputs_at_once_(output_.channels, simd_->panel_width,
                       divide_up(output_.channels, outputs_on_shared_weights)),
      shared_tiles_(tile_count_, 1,
                    machine.rounds_of(std::max(divide_up(tile_count_, tiles_transformed_at_once),
                                               machine.ample_tasks()))) {}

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
    const Index point = spread_stride(plan_.tasks.rows.longest() * tile);
    return {point, tile, pass_words, winograd_points * point,
            round_up(plan_.tasks.rows.longest(), cache_line)};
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
    return spread_stride(plan_.tasks.rows.longest() *
                         (plan_.shares_weights
                              ? round_up(outputs_at_once_.longest(), simd_->panel_width)
                              : simd_->panel_width));
}

Index WinogradConv::moments_floats() const {
    const bool is_whole = tile_count_ * tile_pixels == output_.batch * output_.pixels() &&
                          output_.channels % cache_line == 0;
    return is_whole ? tile_count_ * 2 * output_.channels : 0;
}

Index WinogradConv::shared_floats() const {
    return plan_.shares_weights
               ? winograd_points * shared_weights_stride()
               : shared_layout().floats +
                     round_up(winograd_points * tile_count_ * row_scale_floats, cache_line);
}

Stage WinogradConv::plan_shared() const {
    if (plan_.shares_weights)
        return {divide_up(output_.channels, simd_->panel_width) * inputs_ / block_depth, 0};
    return {shared_tiles_.pieces(), patch_floats()};
}

void WinogradConv::run_shared(const ConvOperands& operands, Index task, float* scratch,
                              float* shared) const {
    if (plan_.shares_weights) {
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
    if (plan_.shares_weights) {
        const Layout layout = private_layout();
        return {plan_.tasks.count(), sums + layout.floats +
                                         winograd_points * layout.tiles * row_scale_floats +
                                         patch_floats()};
    }
    return {plan_.tasks.count(),
            sums + winograd_points * spread_stride(pass_words * simd_->panel_width)};
}

void WinogradConv::run(const ConvOperands& operands, const float* shared, Index task,
                       float* scratch) const {
    const Range tiles = plan_.tasks.rows_of(task);
    if (plan_.shares_weights) return run_on_shared_weights(operands, shared, tiles, scratch);
    const Range outputs = plan_.tasks.columns_of(task);
    if (integers_ && simd_->multiply_few_tiles != nullptr && tiles.count <= most_few_tiles) {
        multiply_few_tiles(*operands.weights, shared, tiles, outputs, scratch);
    } else {
        multiply_shared_inputs(*operands.weights, shared, tiles, outputs, scratch);
    }
    transform_outputs(operands, tiles, outputs, scratch);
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

void WinogradConv::run_on_shared_weights(const ConvOperands& operands, const float* shared,
                                         Range tiles, float* scratch) const {
    const Index width = simd_->panel_width;
    const Layout layout = private_layout();
    const Index weights_stride = shared_weights_stride();
    const Index point_stride = sums_stride();
    float* sums = scratch;
    float* inputs = sums + winograd_points * point_stride;
    const RowScale* row_scales = row_scales_at(inputs + layout.floats);
    float* patch = inputs + layout.floats + winograd_points * layout.tiles * row_scale_floats;
    const Split depths(words_, half_block, divide_up(words_, words_on_shared_weights));

    transform_inputs(operands.source, tiles, patch, inputs, 0, layout);
    for (Index piece = 0; piece < outputs_at_once_.pieces(); ++piece) {
        const Range outputs = outputs_at_once_[piece];
        const Index tile_stride = round_up(outputs.count, width);
        for (Index point = 0; point < winograd_points; ++point) {
            for (Index column = 0; column < outputs.count; column += width) {
                const float* panel =
                    shared + point * weights_stride + (outputs.first + column) * words_;
                const float* next_panel = column + width < outputs.count
                                              ? panel + width * words_
                                              : shared +
                                                    (point + 1) % winograd_points * weights_stride +
                                                    outputs.first * words_;
                for (Index i = 0; i < depths.pieces(); ++i) {
                    const Range depth = depths[i];
                    const bool is_last = depth.end() == words_;
                    const Stretch next =
                        stretch_of(is_last ? next_panel : panel + depth.end() * width,
                                   depths.longest() * width);
                    simd_->multiply(
                        {.a = {inputs + point * layout.point + depth.first, layout.tile},
                         .b = panel + depth.first * width,
                         .c = {sums + point * point_stride + column, tile_stride},
                         .rows = tiles.count,
                         .depth = depth.count,
                         .columns = std::min(width, outputs.count - column),
                         .accumulate = i > 0,
                         .scales = operands.weights->scales((outputs.first + column) / width),
                         .row_scales = is_last ? row_scales + point * layout.tiles : nullptr,
                         .upcoming = next});
                }
            }
        }
        transform_outputs(operands, tiles, outputs, sums);
    }
}

void WinogradConv::multiply_few_tiles(const PackedWeights& weights, const float* shared,
                                      Range tiles, Range outputs, float* sums) const {
    const Index width = simd_->panel_width;
    const Layout layout = shared_layout();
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
             .inputs = {shared + start / pass_words * layout.pass + tiles.first * layout.tile,
                        layout.point},
             .sums = {sums, point_stride},
             .tiles = tiles.count,
             .words = std::min(pass_words, words_ - start)});
    }
    // A product of no depth turns the sums into floats.
    for (Index point = 0; point < winograd_points; ++point) {
        simd_->multiply({.c = {sums + point * point_stride, width},
                         .rows = tiles.count,
                         .columns = outputs.count,
                         .accumulate = true,
                         .scales = weights.scales(panel) + column,
                         .row_scales = row_scales_at(shared + layout.floats) +
                                       point * layout.tiles + tiles.first});
    }
}

void WinogradConv::multiply_shared_inputs(const PackedWeights& weights, const float* shared,
                                          Range tiles, Range outputs, float* scratch) const {
    const Index width = simd_->panel_width;
    const Layout layout = shared_layout();
    const Index point_stride = sums_stride();
    const Index tile_stride = round_up(outputs.count, width);
    const Index block_words = words_of(block_depth, integers_);
    const Index share = 9 * weights.block_bytes() * (pass_words / block_words) / winograd_points;
    const RowScale* row_scales = row_scales_at(shared + layout.floats) + tiles.first;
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
            simd_->multiply({.a = {inputs + point * layout.point, layout.tile},
                             .b = transformed.data + point * transformed.stride + column,
                             .c = {sums + point * point_stride, tile_stride},
                             .rows = tiles.count,
                             .depth = depth,
                             .columns = outputs.count,
                             .accumulate = start > 0,
                             .scales = integers_ ? weights.scales(panel) + column : nullptr,
                             .row_scales = is_last ? row_scales + point * layout.tiles : nullptr,
                             .upcoming = {next + point * share, share}});
        }
    }
}

}  // namespace adm
