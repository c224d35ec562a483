// Workers, which scripts/test_sanitized.sh runs under ThreadSanitizer. The tasks use plain memory,
// so a missing ordering between them and their owner is a race that it reports.
#include "base/workers.h"

#include <algorithm>
#include <iostream>
#include <latch>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

bool each_task_runs_once(adm::Workers& workers, int threads, adm::Index count, bool throws) {
    std::vector<int> runs(count);
    std::vector<int> by_thread(threads);
    bool caught = false;
    try {
        workers.run(count, [&](adm::Index task, int thread) {
            ++runs[task];
            ++by_thread.at(thread);
            if (task % 8 == 0) std::this_thread::yield();
            if (throws && task % 5 == 0) throw std::runtime_error("a task failed");
        });
    } catch (const std::runtime_error&) {
        caught = true;
    }
    return std::ranges::count(runs, 1) == count && caught == (throws && count > 0);
}

// A crew takes the lender's threads, and one that starts within its task does not.
bool crews_share_threads() {
    const adm::Crew::Lender lender(2);
    static thread_local int visits = 0;
    std::atomic<int> most_visits = 0;
    std::atomic<int> inner_tasks = 0;
    for (int round = 0; round < 3; ++round) {
        std::latch both(2);
        adm::Crew(2).run(2, [&](adm::Index, int thread) {
            both.arrive_and_wait();
            if (thread == 1) most_visits = ++visits;
            if (thread == 0) adm::Crew(2).run(5, [&](adm::Index, int) { ++inner_tasks; });
        });
    }
    return most_visits == 3 && inner_tasks == 15;
}

}  // namespace

int main() {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    int failures = crews_share_threads() ? 0 : 1;
    for (int life = 0; life < 100; ++life) {
        const int threads = 1 + life % 7;
        adm::Workers workers(threads);
        for (int batch = 0; batch < life % 20; ++batch) {
            if (batch == 10)
                std::this_thread::sleep_for(std::chrono::milliseconds(5));  // helpers sleep
            failures +=
                each_task_runs_once(workers, threads, random() % 50, batch % 4 == 3) ? 0 : 1;
        }
    }
    std::cout << failures << " failures\n";
    return failures == 0 ? 0 : 1;
}
