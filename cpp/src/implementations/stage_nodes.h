#pragma once

#include <ggml.h>

#include <deque>
#include <functional>
#include <vector>

#include "base/system.h"
#include "base/workers.h"
#include "devices/backend.h"
#include "implementations/reads.h"
#include "kernels/stage.h"
#include "operations/timing.h"

namespace adm {

// Turns the stages of our kernels into ggml custom operations. ggml runs the graph on one thread,
// and each node shares its tasks out from there. ggml's own threads would meet at a spinning
// barrier after every node, which on a busy machine costs a time slice each.
class StageNodes {
public:
    using Task = std::function<void(Index task, float* scratch, float* out)>;
    using Describe = std::function<Task(Reads&)>;

    StageNodes(ggml_context* context, Index threads) : context_(context), threads_(threads) {}

    // The nodes that are added from now on count toward this.
    void begin(const char* kind, const Shape& shape, double flops = 0) {
        timings_.push_back({kind, shape, flops});
    }
    const std::vector<Timing>& timings() const { return timings_; }

    ggml_tensor* add(Stage stage, Index floats, Describe describe);

    // No thread outlives the library's call, so an idle model costs nothing and survives a fork. A
    // node can take minutes, so `keep_going` is asked between its tasks.
    void with_threads(const std::function<void()>& compute, const KeepGoing& keep_going);

private:
    struct Node {
        StageNodes* owner;
        size_t timing;
        Stage plan;
        Describe describe;
    };

    static void run(ggml_tensor* result, int thread, int threads, void* node);

    ggml_context* context_;
    Index threads_;
    std::deque<Node> nodes_;
    Index scratch_floats_ = 0;  // for each thread
    Pages scratch_;
    Crew* crew_ = nullptr;
    KeepGoing keep_going_;
    std::atomic<bool> cancelled_ = false;
    std::vector<Timing> timings_;
};

}  // namespace adm
