#pragma once

#include <atomic>
#include <mutex>

#include "base/error.h"
#include "base/platform.h"

namespace adm {

// The mutex of a model. A forked process inherits its state but not the thread that held it, and
// gets an error where it would wait for ever.
class Turns {
public:
    // A GPU's driver serves no forked process, so it counts as a user that never leaves.
    explicit Turns(bool on_gpu) : users_(on_gpu ? 1 : 0) {}

    bool is_lost_to_fork() const { return users_ > 0 && process_ != platform::process_id(); }

    void lock() {
        if (is_lost_to_fork()) {
            fail(Fault::compute, "the model was in use, or on a GPU, when this process was ",
                 "forked; load it again here, or start the process with spawn");
        }
        process_ = platform::process_id();
        ++users_;
        mutex_.lock();
    }

    void unlock() {
        mutex_.unlock();
        --users_;
    }

private:
    std::mutex mutex_;
    std::atomic<int> users_;
    std::atomic<int> process_ = platform::process_id();
};

}  // namespace adm
