#include "implementations/stage_nodes.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"

namespace adm {

ggml_tensor* StageNodes::add(Stage stage, Index floats, Describe describe) {
    Reads reads;
    describe(reads);
    scratch_floats_ = std::max(scratch_floats_, spread_stride(stage.scratch));
    nodes_.push_back({this, timings_.size() - 1, stage, std::move(describe)});
    return ggml_custom_4d(context_, GGML_TYPE_F32, floats, 1, 1, 1, reads.tensors().data(),
                          static_cast<int>(reads.tensors().size()), run, 1, &nodes_.back());
}

void StageNodes::with_threads(const std::function<void()>& compute, const KeepGoing& keep_going) {
    const size_t bytes = threads_ * scratch_floats_ * sizeof(float);
    if (scratch_.size() < bytes) scratch_ = Pages(bytes);
    for (Timing& timing : timings_) timing.seconds = 0;
    Crew crew(static_cast<int>(threads_));
    crew_ = &crew;
    keep_going_ = keep_going;
    cancelled_ = false;
    compute();
    if (cancelled_) fail(Fault::cancelled, "cancelled");
}

void StageNodes::run(ggml_tensor* result, int /*thread*/, int /*threads*/, void* node) {
    const Node& stage = *static_cast<Node*>(node);
    StageNodes& owner = *stage.owner;
    const auto started = std::chrono::steady_clock::now();
    Reads reads;
    const Task run_task = stage.describe(reads);
    owner.crew_->run(divide_up(stage.plan.tasks, stage.plan.together), [&](Index turn, int thread) {
        if (thread == 0 && owner.keep_going_ && !owner.keep_going_()) owner.cancelled_ = true;
        if (owner.cancelled_) return;
        float* scratch =
            reinterpret_cast<float*>(owner.scratch_.data()) + thread * owner.scratch_floats_;
        const Index first = turn * stage.plan.together;
        for (Index task = first; task < std::min(first + stage.plan.together, stage.plan.tasks);
             ++task)
            run_task(task, scratch, static_cast<float*>(result->data));
    });
    owner.timings_[stage.timing].seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

}  // namespace adm
