#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "base/shape.h"
#include "kernels/primitives.h"

namespace adm {

// A kernel runs as one or more stages. The tasks of a stage are independent, so threads take them
// in any order; a stage starts when the one before it has finished.
struct Stage {
    Index tasks;
    Index scratch;       // floats that each thread needs
    Index together = 1;  // tasks that a thread takes at once, where taking one costs more than it
};

// Cuts [0, total) into nearly equal pieces, whose borders are multiples of `unit`.
class Split {
public:
    Split(Index total, Index unit, Index pieces)
        : total_(total),
          unit_(unit),
          units_(divide_up(total, unit)),
          pieces_(std::clamp<Index>(pieces, 1, units_)) {}

    Index pieces() const { return pieces_; }
    Index longest() const { return std::min(total_, divide_up(units_, pieces_) * unit_); }
    Range operator[](Index piece) const {
        return {border(piece), border(piece + 1) - border(piece)};
    }

private:
    Index border(Index piece) const { return std::min(total_, piece * units_ / pieces_ * unit_); }

    Index total_;
    Index unit_;
    Index units_;
    Index pieces_;
};

// What a kernel plans for.
struct Machine {
    const Primitives* simd;
    Index threads;
    bool integers = false;  // wherever they are faster

    // Enough tasks that threads which run at different speeds still finish together.
    Index ample_tasks() const { return threads == 1 ? 1 : 4 * threads; }
    // The ways to cut outputs into whole panels that are worth trying.
    std::vector<Split> cuts_of(Index outputs) const {
        std::vector<Split> cuts;
        for (Index pieces = 1;
             pieces <= std::min(divide_up(outputs, simd->panel_width), ample_tasks()); ++pieces)
            cuts.emplace_back(outputs, simd->panel_width, pieces);
        return cuts;
    }
};

// The words of a product that hold this many values.
constexpr Index words_of(Index values, bool integers) { return integers ? values / 2 : values; }

// Row scales lie in scratch memory among floats.
constexpr Index row_scale_floats = sizeof(RowScale) / sizeof(float);
inline RowScale* row_scales_at(float* memory) { return reinterpret_cast<RowScale*>(memory); }
inline const RowScale* row_scales_at(const float* memory) {
    return reinterpret_cast<const RowScale*>(memory);
}

inline Stretch stretch_of(const float* data, Index count) {
    return {data, count * Index{sizeof(float)}};
}

// A product's rows and columns, cut into tasks.
struct Tasks {
    Split rows;
    Split columns;

    Index count() const { return rows.pieces() * columns.pieces(); }
    Range rows_of(Index task) const { return rows[task / columns.pieces()]; }
    Range columns_of(Index task) const { return columns[task % columns.pieces()]; }
};

struct TimedTasks {
    Tasks tasks;
    double span;
};

// Finer cuts busy more threads, but repeat more work. Of those that give a task at most `most_rows`
// and cut the columns in one of the given ways, this ends soonest. A task takes cost(rows,
// columns).
TimedTasks soonest_tasks(Machine machine, Index rows, Index most_rows,
                         const std::vector<Split>& cuts, auto cost) {
    const Index fewest = divide_up(rows, most_rows);
    const double lag = machine.threads == 1 ? 0 : 0.1;  // in tasks, of the slowest thread
    std::optional<TimedTasks> best;
    for (const Split& columns : cuts) {
        for (Index pieces = fewest; pieces < fewest + machine.ample_tasks(); ++pieces) {
            const Tasks tasks{{rows, machine.simd->tile_rows, pieces}, columns};
            const double span =
                (static_cast<double>(divide_up(tasks.count(), machine.threads)) + lag) *
                cost(static_cast<double>(tasks.rows.longest()),
                     static_cast<double>(columns.longest()));
            if (!best || span < best->span) best = {tasks, span};
        }
    }
    return best.value();  // NOLINT(bugprone-unchecked-optional-access): there is always one way
}

// A stride of at least `floats` that is an odd number of cache lines, so that rows which are
// used together spread over all cache sets.
constexpr Index spread_stride(Index floats) {
    return (divide_up(floats, cache_line) | 1) * cache_line;
}

}  // namespace adm
