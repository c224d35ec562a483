#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "file/config.h"
#include "networks/graph.h"
#include "networks/replay.h"

namespace adm {

constexpr Index max_batch_pixels = Index{1} << 26;

struct Inputs {
    Planes x;  // with any condition after each image's channels
    std::span<const float> timesteps;
    std::span<const int32_t> labels;  // empty where the network takes none
};

// A program over a file's weights, ready to run at any batch and size.
class Network {
public:
    // It asks for its weights, which must then be loaded. `usual` is its input in training.
    Network(const Program& program, const Shape& usual, Weights& weights, const Backend& backend);

    const Program& program() const { return *program_; }
    Index out_size(const Shape& x) const;  // the floats that forward() writes
    // Refuses a batch and a size that the network cannot take, before ggml can assert on them.
    void check_shape(const Shape& shape) const;

    void measure_room();                    // of a GPU, once the weights are there
    void release() { pass_.reset(); }       // the activations
    Index usual_batch(Index pixels) const;  // for images of that size
    std::string cause_of_nan() const;       // in a result, with the remedy

    // Makes ready for passes of this shape, or refuses it. Gives Graph::untouched_bytes().
    double prepare(Shape shape, bool for_gradient);

    // Gives planes, or a classifier's logits.
    void forward(const Inputs& inputs, float* out, const KeepGoing& keep_going);
    // Gives a classifier's d log p(label | x) / dx.
    void gradient(const Inputs& inputs, float* out, const KeepGoing& keep_going);

    // Gives a UNet's d <cotangent, forward(x)> / dx, for the first `channels` of x.
    void pull_back(const Inputs& inputs, const Planes& cotangent, Index channels, float* out,
                   const KeepGoing& keep_going);

    std::vector<Timing> timings() const {
        return pass_ ? pass_->graph.operations().timings() : std::vector<Timing>{};
    }

private:
    struct Copy {
        std::vector<float> x;
        std::vector<float> timesteps;
        std::vector<int32_t> labels;

        bool operator==(const Copy&) const = default;
    };

    // One with a way back also serves forward(), and then keeps the activations for that way.
    struct Pass {
        Shape shape;
        Graph graph;
        Feeds feeds;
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

    bool is_classifier() const { return program_->result().form == ValueType::vector; }

    const Program* program_;
    Shape usual_;
    Weights* weights_;
    const Backend* backend_;
    double images_that_fit_ = 1;  // in a GPU's memory, of the usual size
    std::unique_ptr<Pass> pass_;  // for the latest shape; a second would double the memory
};

// `labels` must be empty exactly if there are no classes.
void check_labels(std::span<const int32_t> labels, Index classes);

}  // namespace adm
