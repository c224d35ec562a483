// Messages, the progress line and signals.
#pragma once

#include <cstdint>
#include <iomanip>
#include <string>

#include "base/error.h"

namespace adm_run {

using adm::join;

// One line on standard error, with control characters escaped.
void say(const std::string& line);

// From now on, Ctrl-C and its like only set a flag, so that the run ends in good order.
void catch_signals();
int caught_signal();  // 0: none

// Rewrites one line on a terminal, and prints nothing into a log.
class ProgressLine {
public:
    ProgressLine(int64_t total, bool quiet);
    ProgressLine(const ProgressLine&) = delete;
    ProgressLine& operator=(const ProgressLine&) = delete;
    ~ProgressLine();

    // An adm_progress for the batches of a run, one after another.
    static bool report(int64_t done, int64_t batch_total, void* line);
    void finish_batch() { before_ += batch_total_; }

private:
    int64_t total_;
    int64_t before_ = 0;
    int64_t batch_total_ = 0;
    bool visible_;
};

}  // namespace adm_run
