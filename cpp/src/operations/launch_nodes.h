#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "cuda/gpu.h"
#include "operations/backend.h"
#include "operations/context.h"

namespace adm {

// Gives the addresses of the tensors that a kernel reads, and notes which those are.
class Reads {
public:
    template <typename Element>
    const Element* at(ggml_tensor* tensor) {
        if (tensor == nullptr) return nullptr;
        tensors_.push_back(tensor);
        return static_cast<const Element*>(tensor->data);
    }

    std::vector<ggml_tensor*>& tensors() { return tensors_; }

private:
    std::vector<ggml_tensor*> tensors_;
};

// Puts our CUDA kernels into a ggml graph as custom nodes, so that ggml plans their memory. Its
// CUDA back end cannot run those, so each stretch of them becomes a CUDA graph of our own.
class LaunchNodes {
public:
    // Called once to learn what the node reads, and again when the addresses are known.
    using Describe = std::function<cuda::Launch(Reads& reads, void* out)>;

    LaunchNodes(ggml_context* context, const cuda::Gpu& gpu) : context_(context), gpu_(&gpu) {}

    ggml_tensor* add(const std::array<Index, 4>& floats, Describe describe);
    void run(ggml_cgraph* graph, const Backend& backend);

private:
    struct Stretch {
        std::function<void()> ours;
        ggml_cgraph* stock = nullptr;
    };

    std::vector<Stretch> cut(ggml_cgraph* graph);

    ggml_context* context_;
    const cuda::Gpu* gpu_;
    std::map<const ggml_tensor*, Describe> nodes_;
    std::vector<Context> stock_contexts_;
    std::vector<Stretch> stretches_;
};

}  // namespace adm
