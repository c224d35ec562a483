#include "networks/graph.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <mutex>

#include "base/platform.h"
#include "base/quiet_ggml.h"
#include "implementations/implementations.h"

namespace adm {
namespace {

constexpr size_t max_inputs = 8;
constexpr size_t table_bytes_per_node = 1024;
constexpr size_t cublas_bytes = size_t{256} << 20;
constexpr const char* remedy = "use a smaller batch or image";

// For the dearest operation, with its gradient.
size_t node_limit(size_t calls) { return 512 + 128 * calls; }

std::unique_ptr<Implementation> operations_for(const Backend& backend, ggml_context* context,
                                               ggml_cgraph* graph, Weights& weights) {
    if (backend.gpu() != nullptr) return cuda_operations(context, graph, weights, *backend.gpu());
    if (backend.is_tuned()) return tuned_operations(context, graph, weights, backend.machine());
    return portable_operations(context, graph, weights, backend);
}

// ggml's allocator aborts past 256 gaps between the tensors that are alive, and only trying tells
// whether a graph has so many. The jump from its last call before that passes only C's frames.
std::optional<size_t> planned_bytes(ggml_gallocr_t allocator, ggml_cgraph* graph) {
    static std::mutex only_one;
    static ggml_abort_callback_t hosts_callback = nullptr;
    static thread_local std::jmp_buf* way_out = nullptr;
    const std::scoped_lock lock(only_one);
    hosts_callback = ggml_set_abort_callback([](const char* message) {
        if (way_out != nullptr) std::longjmp(*way_out, 1);
        if (hosts_callback != nullptr) return hosts_callback(message);  // from another thread
        std::fprintf(stderr, "%s\n", message);
    });
    std::optional<size_t> planned;
    std::jmp_buf here;
    way_out = &here;
    if (setjmp(here) == 0) {
        size_t bytes = 0;
        ggml_gallocr_reserve_n_size(allocator, graph, nullptr, nullptr, &bytes);
        planned = bytes;
    }
    way_out = nullptr;
    ggml_set_abort_callback(hosts_callback);
    return planned;
}

}  // namespace

Graph::Graph(const Backend& backend, Weights& weights, size_t calls)
    : backend_(&backend),
      input_context_(max_inputs),
      context_(node_limit(calls), /*with_graph=*/true),
      graph_(ggml_new_graph_custom(context_.get(), node_limit(calls), false)),
      operations_(operations_for(backend, context_.get(), graph_, weights)) {}

ggml_tensor* Graph::planes_input(const Shape& shape) {
    return ggml_new_tensor_4d(input_context_.get(), GGML_TYPE_F32, shape.width, shape.height,
                              shape.channels, shape.batch);
}

ggml_tensor* Graph::labels_input(Index batch) {
    return ggml_new_tensor_1d(input_context_.get(), GGML_TYPE_I32, batch);
}

ggml_tensor* Graph::output(Image x) {
    ggml_tensor* planes = operations_->to_planes(x);
    // Marking a view would not keep the memory under it from being reused, and an input is no node.
    if (planes->view_src != nullptr || planes->op == GGML_OP_NONE)
        planes = ggml_cont(context_.get(), planes);
    ggml_set_output(planes);
    ggml_build_forward_expand(graph_, planes);
    return planes;
}

void Graph::cut() { cut_ = ggml_graph_n_nodes(graph_); }

double Graph::bytes() const {
    for (const ggml_tensor* node : nodes()) {  // ggml's sizes would wrap around in a 32-bit size_t
        require_memory(static_cast<double>(ggml_nelements(node)) * sizeof(float),
                       static_cast<double>(PTRDIFF_MAX), "one activation", remedy);
    }
    const ggml_gallocr_ptr trial(
        ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend_->get())));
    const std::optional<size_t> planned = planned_bytes(trial.get(), graph_);
    if (!planned) {
        fail(Fault::memory, "the network keeps more values at once than ggml can place; order its ",
             "calls so that each value is used soon after it is made");
    }
    size_t bytes = *planned;
    for (ggml_tensor* input = ggml_get_first_tensor(input_context_.get()); input != nullptr;
         input = ggml_get_next_tensor(input_context_.get(), input)) {
        bytes += 2 * ggml_nbytes(input);  // and the copy from which it is written
    }
    return static_cast<double>(bytes);
}

void Graph::allocate() {
    if (cut_ > 0) {
        parts_.emplace_back(nodes().first(cut_));
        parts_.emplace_back(nodes().subspan(cut_));
    }
    const QuietGgml quiet;
    size_t largest = 0;  // of the stock nodes
    // The graph runs on one back end, with no scheduler that could move a node to the CPU.
    for (const ggml_tensor* node : nodes()) {
        if (node->op == GGML_OP_CUSTOM) continue;
        largest = std::max(largest, ggml_nbytes(node));
        if (backend_->supports(node)) continue;
        fail(Fault::device, "the ", backend_->device().name, " device cannot run ",
             ggml_op_desc(node), " on ", ggml_nelements(node), " values; ", remedy, ", or the CPU");
    }
    // The allocator aborts if it cannot get its tables, as under `ulimit -v`. This throws instead.
    static_cast<void>(Pages((size_t{1} << 20) + table_bytes_per_node * ggml_graph_n_nodes(graph_)));
    ggml_backend_buffer_type_t type = ggml_backend_get_default_buffer_type(backend_->get());
    const double needed = bytes();
    if (backend_->is_cpu()) {
        untouched_bytes_ = needed;
        require_memory(untouched_bytes_, memory_left(), "the activations", remedy);
    }
    input_buffer_.reset(ggml_backend_alloc_ctx_tensors(input_context_.get(), backend_->get()));
    allocator_.reset(ggml_gallocr_new(type));
    // CUDA's nodes take scratch memory as they run, and abort without it. Theirs is an f16 copy of
    // an input, and cuBLAS needs some of its own.
    const auto scratch = static_cast<double>(largest > 0 ? largest + cublas_bytes : 0);
    if (!input_buffer_ || !ggml_gallocr_alloc_graph(allocator_.get(), graph_) ||
        (backend_->is_cuda() && backend_->memory().free < scratch)) {
        fail(Fault::memory, "the activations do not fit in the ", backend_->device().name,
             " device's memory; ", remedy);
    }
    if (backend_->is_cpu()) {
        ggml_backend_buffer_t buffer = ggml_graph_node(graph_, -1)->buffer;
        platform::prefer_huge_pages(ggml_backend_buffer_get_base(buffer),
                                    ggml_backend_buffer_get_size(buffer));
    }
}

void Graph::write(ggml_tensor* input, const void* data) {
    ggml_backend_tensor_set(input, data, 0, ggml_nbytes(input));
}

void Graph::run(const KeepGoing& keep_going, Part part) {
    const bool is_whole = part == Part::whole || parts_.empty();
    operations_->run(is_whole ? graph_ : parts_[part == Part::after_cut ? 1 : 0].get(), *backend_,
                     keep_going);
    untouched_bytes_ = 0;
}

void Graph::read(const ggml_tensor* output, float* data) {
    ggml_backend_tensor_get(output, data, 0, ggml_nbytes(output));
}

}  // namespace adm
