#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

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

    int threads() const { return threads_; }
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
    std::thread first_helper_;
};

// Workers for a while. Starting threads takes as long as a small pass, so a crew borrows the
// workers of a Crew::Lender further up the same thread's stack, if there is one.
class Crew {
public:
    class Lender;

    explicit Crew(int threads) {
        if (idle != nullptr && idle->threads() == threads) {
            workers_ = std::exchange(idle, nullptr);  // a task's callback may start a crew too
        } else {
            workers_ = &own_.emplace(threads);
        }
    }
    Crew(const Crew&) = delete;
    Crew& operator=(const Crew&) = delete;
    ~Crew() {
        if (!own_) idle = workers_;
    }

    void run(Index count, const Workers::Task& task) { workers_->run(count, task); }

private:
    static inline thread_local Workers* idle = nullptr;

    std::optional<Workers> own_;
    Workers* workers_;
};

class Crew::Lender {
public:
    explicit Lender(int threads) : workers_(threads), outer_(std::exchange(idle, &workers_)) {}
    Lender(const Lender&) = delete;
    Lender& operator=(const Lender&) = delete;
    ~Lender() { idle = outer_; }

private:
    Workers workers_;
    Workers* outer_;
};

}  // namespace adm
