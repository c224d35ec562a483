#include "kernels/winograd_plan.h"

#include <algorithm>
#include <vector>

namespace adm {
namespace {

// Costs are counted in products of one tile with one output, as measured on Zen 5.
constexpr double tile_transform = 50;
constexpr double tile_fetch = 25;  // from another core's cache
constexpr double weights_transform = 8;
constexpr double weights_store = 4;
constexpr double weights_read = 4;    // by each task, from the last level of cache
constexpr double weights_fetch = 12;  // by each thread, from the other cores' caches
constexpr double stage_cost_times_inputs = 10000;
// Less than a panel of outputs fills neither the registers nor the cache's lines.
constexpr double narrow_penalty = 1.8;

}  // namespace

WinogradPlan soonest_winograd_plan(Machine machine, Index tiles, Index inputs, Index outputs) {
    using Shared = WinogradPlan::Shared;
    const Index lanes = machine.simd->lanes;
    const Index width = machine.simd->panel_width;
    const auto threads = static_cast<double>(machine.threads);
    const double remote = 1 - 1 / threads;
    const double stage = remote * stage_cost_times_inputs / static_cast<double>(inputs);
    const auto columns = static_cast<double>(round_up(outputs, lanes));

    // More tiles read the weights less often, but the sums of all threads must stay in the caches.
    const TimedTasks on_weights =
        soonest_tasks(machine, tiles, std::clamp<Index>(192 / machine.threads, 24, 96),
                      std::vector{Split(outputs, width, 1)}, [&](double rows, double) {
                          return rows * tile_transform + (rows + weights_read) * columns;
                      });
    const double weights_span =
        on_weights.span + stage +
        columns * ((weights_transform + weights_store) / threads + remote * weights_fetch);

    std::vector<Split> cuts = machine.cuts_of(outputs);
    cuts.emplace_back(outputs, lanes, outputs);
    const auto on_own_weights = [&](double per_tile) {
        return soonest_tasks(machine, tiles, 72, cuts, [&](double rows, double own) {
            const double filled = std::max(own, static_cast<double>(lanes));
            const double penalty =
                own < std::min(columns, static_cast<double>(width)) ? narrow_penalty : 1;
            return rows * per_tile + penalty * (1.05 * rows + weights_transform) * filled;
        });
    };
    const TimedTasks on_inputs = on_own_weights(tile_fetch);
    const double inputs_span =
        on_inputs.span + stage +
        static_cast<double>(divide_up(tiles, machine.threads)) * tile_transform;
    const TimedTasks alone = on_own_weights(tile_transform);

    if (alone.span <= std::min(weights_span, inputs_span)) return {Shared::nothing, alone.tasks};
    if (weights_span <= inputs_span) return {Shared::weights, on_weights.tasks};
    return {Shared::inputs, on_inputs.tasks};
}

}  // namespace adm
