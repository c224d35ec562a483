#pragma once

#include <algorithm>
#include <span>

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

// What a kernel plans for.
struct Machine {
    const Primitives* simd;
    Index threads;
    bool integers = false;  // wherever they are faster

    // Enough tasks that threads which run at different speeds still finish together.
    Index ample_tasks() const { return threads == 1 ? 1 : 4 * threads; }
    // At least `needed` tasks, in whole rounds of the threads.
    Index rounds_of(Index needed) const { return round_up(needed, threads); }
    // How long a stage of equal tasks takes. Threads that run at different speeds end apart.
    double span(Index tasks, double each) const {
        return (static_cast<double>(divide_up(tasks, threads)) + (threads == 1 ? 0 : 0.2)) * each;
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

// A product's rows and columns, cut into tasks.
struct Tasks {
    Split rows;
    Split columns;

    Index count() const { return rows.pieces() * columns.pieces(); }
    Range rows_of(Index task) const { return rows[task / columns.pieces()]; }
    Range columns_of(Index task) const { return columns[task % columns.pieces()]; }
};

// Finer cuts busy more threads, but repeat more work. Of the cuts that give each task at most
// `most_rows`, and one of the ways to cut the columns, this is the one that ends soonest.
// cycles(rows, columns) estimates a task.
Tasks soonest_tasks(Machine machine, Index rows, Index most_rows, std::span<const Split> columns,
                    auto cycles) {
    const Index fewest = divide_up(rows, most_rows);
    const auto cut = [&](Index pieces, const Split& way) {
        return Tasks{{rows, machine.simd->tile_rows, pieces}, way};
    };
    const auto span = [&](const Tasks& tasks) {
        return machine.span(tasks.count(), cycles(tasks.rows.longest(), tasks.columns.longest()));
    };
    Tasks best = cut(fewest, columns[0]);
    for (const Split& way : columns) {
        for (Index pieces = fewest; pieces < fewest + machine.ample_tasks(); ++pieces) {
            if (span(cut(pieces, way)) < span(best)) best = cut(pieces, way);
        }
    }
    return best;
}

// A stride of at least `floats` that is an odd number of cache lines, so that rows which are
// used together spread over all cache sets.
constexpr Index spread_stride(Index floats) {
    return (divide_up(floats, cache_line) | 1) * cache_line;
}

}  // namespace adm
