#pragma once

#include <algorithm>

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
    // At least `needed` tasks, and ample, in whole rounds of the threads.
    Index tasks(Index needed) const { return round_up(std::max(needed, ample_tasks()), threads); }
};

// The words of a product that hold this many values.
constexpr Index words_of(Index values, bool integers) { return integers ? values / 2 : values; }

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

// A stride of at least `floats` that is an odd number of cache lines, so that rows which are
// used together spread over all cache sets.
constexpr Index spread_stride(Index floats) {
    return (divide_up(floats, cache_line) | 1) * cache_line;
}

}  // namespace adm
