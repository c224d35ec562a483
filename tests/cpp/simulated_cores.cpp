// simulated-cores MODEL.gguf BATCH THREADS...: how many times as fast as one thread a pass would
// be. The pass is planned for that many threads, its tasks are timed one by one, and their schedule
// is played out. That leaves out what cores take from each other: memory's bandwidth, and the
// clock.
#include <adm.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <iomanip>
#include <iostream>
#include <map>
#include <numeric>
#include <vector>

#include "base/workers.h"

namespace {

// Allowances, in seconds.
constexpr double stage_start_and_end = 2e-6;  // for the news to reach another core, and come back
constexpr double claim = 5e-8;                // of a task
constexpr double thread_start = 5e-5;         // each thread starts two more

using Seconds = std::vector<double>;

struct Pass {
    std::vector<Seconds> stages;  // of each task
    double serial = 0;            // outside all tasks
};

Pass latest;

double seconds_of(const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double total(const Seconds& tasks) { return std::accumulate(tasks.begin(), tasks.end(), 0.0); }

void check(adm_status status) {
    if (status == ADM_OK) return;
    std::cerr << adm_last_error() << "\n";
    std::_Exit(1);
}

// Each part's shortest time in a few passes.
Pass measured(const char* path, int32_t batch, int32_t threads) {
    const adm_load_options loading{sizeof loading, "cpu", nullptr, threads};
    adm_model* model = nullptr;
    adm_model_info info{.size = sizeof info};
    check(adm_model_load(path, &loading, &model));
    check(adm_model_describe(model, &info));
    const size_t pixels = size_t{1} * batch * info.height * info.width;
    std::vector<float> x(pixels * info.channels);
    std::vector<float> out(pixels * info.out_channels);
    const std::vector<float> timesteps(batch, 500);
    const std::vector<int32_t> labels(batch);
    check(adm_noise(0, x.data(), x.size()));
    const adm_batch inputs{sizeof inputs,
                           {x.data(), batch, info.channels, info.height, info.width},
                           timesteps.data(),
                           info.class_count > 0 ? labels.data() : nullptr};
    Pass best;
    for (int round = 0; round < 6; ++round) {
        latest = {};
        latest.serial =
            seconds_of([&] { check(adm_forward(model, &inputs, out.data(), out.size())); });
        for (const Seconds& tasks : latest.stages) latest.serial -= total(tasks);
        if (round <= 1) best = latest;  // the first also builds the graph
        best.serial = std::min(best.serial, latest.serial);
        for (size_t i = 0; i < best.stages.size(); ++i)
            std::ranges::transform(best.stages[i], latest.stages[i], best.stages[i].begin(),
                                   std::ranges::min);
    }
    adm_model_free(model);
    return best;
}

// Each task goes to the thread that is free first.
double span_of(const Seconds& tasks, int threads) {
    if (threads == 1 || tasks.size() <= 1) return total(tasks);
    Seconds free_at(threads);
    for (const double task : tasks) *std::ranges::min_element(free_at) += claim + task;
    return std::ranges::max(free_at) + stage_start_and_end;
}

double simulated(const Pass& pass, int threads) {
    double work = 0;
    double span = 0;
    std::map<size_t, double> waiting;  // by the stage's count of tasks
    for (const Seconds& tasks : pass.stages) {
        work += total(tasks);
        span += span_of(tasks, threads);
        waiting[tasks.size()] += span_of(tasks, threads) - total(tasks) / threads;
    }
    const double serial =
        pass.serial + (std::bit_width(static_cast<unsigned>(threads)) - 1) * thread_start;
    std::cout << std::fixed << std::setprecision(2) << threads << " threads: " << work * 1e3
              << " ms of work in " << pass.stages.size() << " stages, " << serial * 1e3
              << " ms serial\n";
    for (const auto& [count, seconds] : waiting) {
        if (seconds > 0.01 * span)
            std::cout << "  " << seconds * 1e3 << " ms lost in stages of " << count << " tasks\n";
    }
    return span + serial;
}

}  // namespace

// These stand in for base/workers.cpp.
adm::Workers::Workers(int threads) : threads_(threads) {}
adm::Workers::~Workers() = default;

void adm::Workers::run(Index count, const Task& task) {
    Seconds& tasks = latest.stages.emplace_back(count);
    for (Index i = 0; i < count; ++i) tasks[i] = seconds_of([&] { task(i, 0); });
}

int main(int argc, char** argv) {
    if (argc < 4) {
        std::cerr << "usage: simulated-cores MODEL.gguf BATCH THREADS...\n";
        return 2;
    }
    const auto seconds_on = [&](int threads) {
        return simulated(measured(argv[1], std::stoi(argv[2]), threads), threads);
    };
    const double alone = seconds_on(1);
    for (int i = 3; i < argc; ++i) {
        const double seconds = seconds_on(std::stoi(argv[i]));
        std::cout << "  " << seconds * 1e3 << " ms, " << alone / seconds << " times as fast\n";
    }
}
