#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "cuda/gpu.h"
#include "devices/backend.h"
#include "devices/context.h"
#include "implementations/reads.h"

namespace adm {

// Puts our CUDA kernels into a ggml graph as custom nodes, so that ggml plans their memory. Its
// CUDA back end cannot run those, so each stretch of them becomes a CUDA graph of our own.
class LaunchNodes {
public:
    using Describe = std::function<cuda::Launch(Reads& reads, void* out)>;

    LaunchNodes(ggml_context* context, const cuda::Gpu& gpu) : context_(context), gpu_(&gpu) {}

    ggml_tensor* add(const std::array<Index, 4>& floats, Describe describe);
    void run(ggml_cgraph* graph, const Backend& backend);

private:
    struct Stretch {
        std::function<void()> ours;
        ggml_cgraph* stock = nullptr;
    };

    std::vector<cuda::SideBySide> grouped(std::span<ggml_tensor* const> nodes) const;
    std::vector<Stretch> cut(ggml_cgraph* graph);

    ggml_context* context_;
    const cuda::Gpu* gpu_;
    std::map<const ggml_tensor*, Describe> nodes_;
    std::vector<Subgraph> stock_graphs_;
    std::map<ggml_cgraph*, std::vector<Stretch>> stretches_;
};

}  // namespace adm
