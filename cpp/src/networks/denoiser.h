#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "file/config.h"
#include "operations/graph.h"

namespace adm {

constexpr Index max_batch_pixels = Index{1} << 26;

// A UNet with its weights loaded, ready to run at any batch and size.
class Denoiser {
public:
    Denoiser(const GgufFile& file, UnetConfig config, const Backend& backend);

    // Each refuses what the network cannot take, before ggml can assert on it.
    void check_shape(const Shape& shape) const;
    void check_labels(std::span<const int32_t> labels) const;

    // Images are planes; `labels` is empty for a network without classes.
    void forward(const Shape& shape, const float* x, std::span<const float> timesteps,
                 std::span<const int32_t> labels, float* out, const KeepGoing& keep_going);

private:
    struct Pass {
        Shape shape;
        Graph graph;
        ggml_tensor* x = nullptr;
        ggml_tensor* sinusoid = nullptr;
        ggml_tensor* labels = nullptr;
        ggml_tensor* out = nullptr;
    };

    std::unique_ptr<Pass> build(const Shape& shape);

    UnetConfig config_;
    const Backend* backend_;
    Weights weights_;
    std::unique_ptr<Pass> pass_;  // for the latest shape; a second would double the memory
};

}  // namespace adm
