#include "operations/stage_nodes.h"

#include <algorithm>
#include <utility>

namespace adm {

ggml_tensor* StageNodes::add(Stage stage, Index floats, std::vector<ggml_tensor*> reads,
                             Task task) {
    std::erase(reads, nullptr);
    scratch_floats_ = std::max(scratch_floats_, spread_stride(stage.scratch));
    Node& node = nodes_.emplace_back();
    node.owner = this;
    node.timing = timings_.size() - 1;
    node.tasks = stage.tasks;
    node.task = std::move(task);
    return ggml_custom_4d(context_, GGML_TYPE_F32, floats, 1, 1, 1, reads.data(),
                          static_cast<int>(reads.size()), run, GGML_N_TASKS_MAX, &node);
}

void StageNodes::before_run() {
    const size_t bytes = threads_ * scratch_floats_ * sizeof(float);
    if (scratch_.size() < bytes) scratch_ = Pages(bytes);
    for (Node& node : nodes_) node.next_task = 0;
    for (Timing& timing : timings_) timing.seconds = 0;
    running_ = nullptr;
}

void StageNodes::switch_clock(Timing* next) {
    const auto now = std::chrono::steady_clock::now();
    if (running_ != nullptr)
        running_->seconds += std::chrono::duration<double>(now - since_).count();
    running_ = next;
    since_ = now;
}

void StageNodes::run(ggml_tensor* result, int thread, int /*threads*/, void* node) {
    auto& [owner, timing, tasks, task, next_task] = *static_cast<Node*>(node);
    if (thread == 0) owner->switch_clock(&owner->timings_[timing]);
    float* scratch =
        reinterpret_cast<float*>(owner->scratch_.data()) + thread * owner->scratch_floats_;
    for (Index index = next_task++; index < tasks; index = next_task++) {
        task(index, scratch, static_cast<float*>(result->data));
    }
}

}  // namespace adm
