#pragma once

#include <ggml-cpp.h>

#include <cstddef>
#include <memory>
#include <span>

namespace adm {

// A ggml context for this many tensors, whose data lives elsewhere, and for a graph of as many
// nodes. The memory is ours, because ggml aborts where it cannot get its own.
class Context {
public:
    explicit Context(size_t tensors, bool with_graph = false) {
        const size_t bytes = tensors * ggml_tensor_overhead() +
                             (with_graph ? ggml_graph_overhead_custom(tensors, false) : 0);
        memory_.reset(new std::byte[bytes]);  // unwritten, so that only the used part takes room
        context_.reset(
            ggml_init({.mem_size = bytes, .mem_buffer = memory_.get(), .no_alloc = true}));
    }

    ggml_context* get() const { return context_.get(); }

private:
    std::unique_ptr<std::byte[]> memory_;
    ggml_context_ptr context_;
};

// Some successive nodes of a graph, to be run on their own.
class Subgraph {
public:
    explicit Subgraph(std::span<ggml_tensor* const> nodes)
        : context_(nodes.size(), true),
          graph_(ggml_new_graph_custom(context_.get(), nodes.size(), false)) {
        for (ggml_tensor* node : nodes) ggml_graph_add_node(graph_, node);
    }

    ggml_cgraph* get() const { return graph_; }

private:
    Context context_;
    ggml_cgraph* graph_;
};

}  // namespace adm
