#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "file/config.h"
#include "networks/low_res.h"
#include "operations/graph.h"

namespace adm {

constexpr Index max_batch_pixels = Index{1} << 26;

struct Inputs {
    Planes x;
    std::span<const float> timesteps;
    std::span<const int32_t> labels;  // empty where the network takes none
    Planes low_res;                   // only for an upsampler
};

// A UNet, an upsampler or a classifier with its weights loaded, ready to run at any batch and size.
class Network {
public:
    Network(const GgufFile& file, const ModelConfig& config, const Backend& backend);

    // Each refuses what the network cannot take, before ggml can assert on it.
    void check_shape(const Shape& shape) const;
    void check_low_res(const Planes& low_res) const;

    Index usual_batch(Index pixels) const;  // for images of that size
    std::string cause_of_nan() const;       // in a result, with the remedy

    // Makes ready for passes of this shape, or refuses it. Gives Graph::untouched_bytes().
    double prepare(const Shape& shape, bool for_gradient);

    // Gives planes, or a classifier's logits.
    void forward(const Inputs& inputs, float* out, const KeepGoing& keep_going);
    // Gives a classifier's d log p(label | x) / dx.
    void gradient(const Inputs& inputs, float* out, const KeepGoing& keep_going);

    // Gives a UNet's d <cotangent, forward(x)> / dx.
    void pull_back(const Inputs& inputs, const Planes& cotangent, float* out,
                   const KeepGoing& keep_going);

    std::vector<Timing> timings() const {
        return pass_ ? pass_->graph.operations().timings() : std::vector<Timing>{};
    }

private:
    struct Copy {
        std::vector<float> x;
        std::vector<float> timesteps;
        std::vector<int32_t> labels;
        Shape low_res_shape;
        std::vector<float> low_res;

        bool operator==(const Copy&) const = default;
    };

    // One with a way back also serves forward(), and then keeps the activations for that way.
    struct Pass {
        Shape shape;
        Graph graph;
        ggml_tensor* x = nullptr;
        ggml_tensor* sinusoid = nullptr;
        ggml_tensor* labels = nullptr;
        ggml_tensor* out = nullptr;
        ggml_tensor* cotangent = nullptr;  // for a classifier, the class as one-hot floats
        ggml_tensor* gradient = nullptr;
        Copy kept;  // of the inputs whose activations it holds, if any
    };

    std::unique_ptr<Pass> build(const Shape& shape, bool for_gradient);
    static Copy copy_of(const Inputs& inputs);
    void write(const Inputs& inputs);
    void run_back(const Inputs& inputs, const float* cotangent, float* out,
                  const KeepGoing& keep_going);

    const ModelConfig* config_;
    const Backend* backend_;
    Weights weights_;
    Index usual_pixels_ = 1;
    double images_that_fit_ = 1;  // in a GPU's memory, of that size
    std::unique_ptr<Pass> pass_;  // for the latest shape; a second would double the memory
};

// `labels` must be empty exactly if there are no classes.
void check_labels(std::span<const int32_t> labels, Index classes);

}  // namespace adm
