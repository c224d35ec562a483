#pragma once

#include <adm.h>

#include <chrono>

#include "devices/backend.h"

namespace adm {

// Relays progress to the caller's callback, and its answer to the computation.
class Progress {
public:
    Progress(adm_progress callback, void* user, Index total)
        : callback_(callback), user_(user), total_(total) {}

    void advance(Index count) {
        done_ += count;
        if (!report()) fail(Fault::cancelled, "cancelled");
    }

    KeepGoing keep_going() {
        if (callback_ == nullptr) return {};
        return [this] { return !cancelled_ && (Clock::now() < next_report_ || report()); };
    }

private:
    using Clock = std::chrono::steady_clock;

    bool report() {
        next_report_ = Clock::now() + std::chrono::milliseconds(100);
        cancelled_ = callback_ != nullptr && !callback_(done_, total_, user_);
        return !cancelled_;
    }

    adm_progress callback_;
    void* user_;
    Index done_ = 0;
    Index total_;
    bool cancelled_ = false;
    Clock::time_point next_report_;
};

}  // namespace adm
