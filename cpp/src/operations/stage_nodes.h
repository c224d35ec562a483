#pragma once

#include <ggml.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <vector>

#include "base/system.h"
#include "kernels/stage.h"
#include "operations/timing.h"

namespace adm {

// Turns the stages of our kernels into ggml custom operations. ggml gives those neither a barrier
// nor work memory, so each stage is a node of its own and the threads' scratch is kept here.
class StageNodes {
public:
    using Task = std::function<void(Index task, float* scratch, float* out)>;

    StageNodes(ggml_context* context, Index threads) : context_(context), threads_(threads) {}

    // The nodes that are added from now on count toward this.
    void begin(const char* kind, const Shape& shape, double flops = 0) {
        timings_.push_back({kind, shape, flops});
    }
    const std::vector<Timing>& timings() const { return timings_; }

    // A node of `floats` values. `reads` lists every graph tensor that `task` reads, so that the
    // allocator keeps them; null entries are skipped.
    ggml_tensor* add(Stage stage, Index floats, std::vector<ggml_tensor*> reads, Task task);

    void before_run();
    void after_run() { switch_clock(nullptr); }

private:
    struct Node {
        StageNodes* owner;
        size_t timing;
        Index tasks;
        Task task;
        alignas(64) std::atomic<Index> next_task = 0;
    };

    static void run(ggml_tensor* result, int thread, int threads, void* node);
    void switch_clock(Timing* next);

    ggml_context* context_;
    Index threads_;
    std::deque<Node> nodes_;
    Index scratch_floats_ = 0;  // for each thread
    Pages scratch_;
    std::vector<Timing> timings_;
    Timing* running_ = nullptr;
    std::chrono::steady_clock::time_point since_;
};

}  // namespace adm
