// The three implementations of the operations.
#pragma once

#include <memory>

#include "operations/implementation.h"

namespace adm {

// Stock ggml operations only, for every back end.
std::unique_ptr<Implementation> portable_operations(ggml_context* context, ggml_cgraph* graph,
                                                    Weights& weights, const Backend& backend);
// Our CPU kernels, on channels-last activations.
std::unique_ptr<Implementation> tuned_operations(ggml_context* context, ggml_cgraph* graph,
                                                 Weights& weights, Machine machine);
// Our CUDA kernels, on channels-last f16 activations.
std::unique_ptr<Implementation> cuda_operations(ggml_context* context, ggml_cgraph* graph,
                                                Weights& weights, const cuda::Gpu& gpu);

}  // namespace adm
