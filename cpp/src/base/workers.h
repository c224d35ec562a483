#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/shape.h"

namespace adm {

// Threads that help their owner through one batch of tasks after another. There is no barrier: the
// owner waits only for tasks that have been taken. So a helper that has no core, because the
// machine is busy or it has not started yet, holds nobody up.
class Workers {
public:
    using Task = std::function<void(Index task, int thread)>;

    explicit Workers(int threads);  // counting the owner, which is thread 0
    Workers(const Workers&) = delete;
    Workers& operator=(const Workers&) = delete;
    ~Workers();

    // Runs tasks 0 to count - 1, and then rethrows an exception from one of them.
    void run(Index count, const Task& task);

private:
    std::thread start(int thread);
    void help(int thread);
    void take_tasks(int thread);
    bool has_news() const { return unclaimed_ > 0 || stopping_; }

    int threads_;
    const Task* task_ = nullptr;
    Index count_ = 0;
    std::exception_ptr failure_;
    alignas(64) std::atomic<Index> unclaimed_ = 0;
    std::atomic<bool> stopping_ = false;
    alignas(64) std::atomic<Index> unfinished_ = 0;
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
    std::vector<std::thread> helpers_;  // that the owner started
};

}  // namespace adm
