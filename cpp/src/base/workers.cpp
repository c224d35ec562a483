#include "base/workers.h"

#include <array>
#include <chrono>
#include <utility>

namespace adm {
namespace {

// Longer than the usual gap between two batches, since waking takes longer than that.
constexpr std::chrono::milliseconds patience(2);

#ifdef __wasm__  // where a thread that a helper ends is lost until the owner returns to JavaScript
constexpr bool owner_starts_all = true;
#else
constexpr bool owner_starts_all = false;
#endif

// A short spin, and then a chance for other threads to have this core.
template <typename Condition>
bool soon(Condition holds) {
    for (int spin = 0; spin < 2000; ++spin) {
        if (holds()) return true;
    }
    std::this_thread::yield();
    return false;
}

}  // namespace

Workers::Workers(int threads) : threads_(threads), helpers_(owner_starts_all ? threads - 1 : 1) {
    for (int i = 0; i < std::ssize(helpers_); ++i) helpers_[i] = start(i + 1);
}

Workers::~Workers() {
    {
        const std::scoped_lock lock(mutex_);
        stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& helper : helpers_) {
        if (helper.joinable()) helper.join();
    }
}

std::thread Workers::start(int thread) {
    try {
        if (thread < threads_) return std::thread(&Workers::help, this, thread);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others do its share
    }
    return {};
}

void Workers::help(int thread) {
    // Each helper starts two more, so the owner pays for one and many are soon running.
    std::array<std::thread, 2> children;
    if (!owner_starts_all) children = {start(2 * thread), start(2 * thread + 1)};
    while (!stopping_) {
        take_tasks(thread);
        const auto bedtime = std::chrono::steady_clock::now() + patience;
        while (!soon([&] { return has_news(); })) {
            if (std::chrono::steady_clock::now() < bedtime) continue;
            std::unique_lock lock(mutex_);
            ++sleepers_;
            wake_.wait(lock, [&] { return has_news(); });
            --sleepers_;
            break;
        }
    }
    for (std::thread& child : children) {
        if (child.joinable()) child.join();
    }
}

void Workers::take_tasks(int thread) {
    for (Index left = unclaimed_; left > 0;) {
        if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
        try {  // the batch cannot end, so task_ and count_ cannot change, before this task does
            (*task_)(count_ - left, thread);
        } catch (...) {
            const std::scoped_lock lock(mutex_);
            failure_ = std::current_exception();
        }
        --unfinished_;
        left = unclaimed_;
    }
}

void Workers::run(Index count, const Task& task) {
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    if (count > 1 && sleepers_ > 0) {
        const std::scoped_lock lock(mutex_);
        wake_.notify_all();
    }
    take_tasks(0);
    while (!soon([&] { return unfinished_ == 0; })) {
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace adm
