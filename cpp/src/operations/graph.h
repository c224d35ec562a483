#pragma once

#include <memory>

#include "operations/implementation.h"

namespace adm {

// One computation at fixed shapes: built through operations(), then run any number of times.
class Graph {
public:
    Graph(const Backend& backend, Weights& weights);

    Implementation& operations() { return *operations_; }

    // Tensors for write() before a run, and for read() after it.
    ggml_tensor* planes_input(const Shape& shape);
    ggml_tensor* labels_input(Index batch);
    ggml_tensor* output(Image x);

    // The nodes so far can then run on their own, and later the rest, once.
    void cut();
    enum class Part : uint8_t { whole, before_cut, after_cut };

    std::span<ggml_tensor*> nodes() const {
        return {ggml_graph_nodes(graph_), static_cast<size_t>(ggml_graph_n_nodes(graph_))};
    }
    double bytes() const;  // that allocate() will take
    void allocate();
    // Host memory that is allocated, but that the system will not count until the first run.
    double untouched_bytes() const { return untouched_bytes_; }
    static void write(ggml_tensor* input, const void* data);
    void run(const KeepGoing& keep_going, Part part = Part::whole);
    static void read(const ggml_tensor* output, float* data);

private:
    const Backend* backend_;
    // Inputs have memory of their own, since the allocator would reuse theirs.
    Context input_context_;
    ggml_backend_buffer_ptr input_buffer_;
    Context context_;
    ggml_cgraph* graph_;
    int cut_ = 0;
    std::vector<Subgraph> parts_;
    ggml_gallocr_ptr allocator_;
    double untouched_bytes_ = 0;
    std::unique_ptr<Implementation> operations_;
};

}  // namespace adm
