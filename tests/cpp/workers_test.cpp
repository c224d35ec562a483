// Workers, which scripts/test_sanitized.sh runs under ThreadSanitizer. The tasks use plain memory,
// so a missing ordering between them and their owner is a race that it reports.
#include "base/workers.h"

#include <algorithm>
#include <iostream>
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

}  // namespace

int main() {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    int failures = 0;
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
