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

Workers::Workers(int threads)
    : threads_(threads), shares_(threads), helpers_(owner_starts_all ? threads - 1 : 1) {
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
        while (!soon([&] { return has_news(thread); })) {
            if (std::chrono::steady_clock::now() < bedtime) continue;
            std::unique_lock lock(mutex_);
            ++sleepers_;
            wake_.wait(lock, [&] { return has_news(thread); });
            --sleepers_;
            break;
        }
    }
    for (std::thread& child : children) {
        if (child.joinable()) child.join();
    }
}

void Workers::take_tasks(int thread) {
    for (int i = 0; i < threads_; ++i) {
        Share& share = shares_[(thread + i) % threads_];
        Index done = 0;
        for (Index left = share.unclaimed; left > 0;) {
            if (!share.unclaimed.compare_exchange_weak(left, left - 1)) continue;
            try {  // the batch cannot end, so task_ and the share cannot change, before this does
                (*task_)(share.end - left, thread);
            } catch (...) {
                const std::scoped_lock lock(mutex_);
                failure_ = std::current_exception();
            }
            ++done;
            left = share.unclaimed;
        }
        if (done > 0 && unfinished_.fetch_sub(done) == done) return;
    }
}

void Workers::run(Index count, const Task& task) {
    if (count <= 1) return count == 1 ? task(0, 0) : void();
    task_ = &task;
    unfinished_ = count;
    for (Index i = 0, first = 0; i < threads_; ++i) {
        const Index end = divide_up((i + 1) * count, threads_);
        if (end == first) continue;
        shares_[i].end = end;
        shares_[i].unclaimed.store(end - std::exchange(first, end), std::memory_order_release);
    }
    // As a write, this comes after those: a helper sees its share, or we see it asleep.

    if (sleepers_.fetch_add(0) > 0) {
        const std::scoped_lock lock(mutex_);
        wake_.notify_all();
    }
    take_tasks(0);
    while (!soon([&] { return unfinished_ == 0; })) {
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace adm
