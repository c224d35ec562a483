// Runs one small computation on a back end, with seeded weights and inputs.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "networks/graph.h"
#include "operations/recording.h"

namespace adm::test {

struct Case {
    std::string name;
    ggml_type type;
    FilterShape layer;  // the weights named "layer"; a size of 0 stands for a norm's
    std::vector<Shape> inputs;
    std::function<Image(Operations&, const std::vector<Image>&)> build;
    float offset = 0;        // added to the first input
    size_t varied = 0;       // the input whose gradient is taken
    Index common_width = 0;  // as in NetworkTraits

    Index norm_channels() const {
        return std::max<Index>(layer.inputs, 1);
    }  // of "norm", before it
};

inline std::vector<float> random_values(Index count, unsigned seed, float offset = 0) {
    std::mt19937 engine(seed);
    std::vector<float> values(count);
    for (float& value : values) value = offset + static_cast<float>(engine()) * 0x1p-30F - 2;
    return values;
}

class WeightsFile {
public:
    explicit WeightsFile(const Case& test)
        : path_((std::filesystem::temp_directory_path() /
                 join("adm-test-", platform::process_id(), ".gguf"))
                    .string()) {
        const auto [outputs, size, inputs] = test.layer;
        const ggml_context_ptr context(
            ggml_init({.mem_size = static_cast<size_t>(4 * outputs * (2 + size * size * inputs) +
                                                       8 * inputs + 4096)}));
        ggml_context* c = context.get();
        ggml_tensor* weight = ggml_new_tensor_1d(c, GGML_TYPE_F32, outputs);
        if (size == 1) weight = ggml_new_tensor_2d(c, test.type, inputs, outputs);
        if (size > 1) weight = ggml_new_tensor_4d(c, test.type, inputs, size, size, outputs);
        const gguf_context_ptr file(gguf_init_empty());
        unsigned seed = 100;
        const auto vector = [&](const char* name, Index length) {
            return ggml_set_name(ggml_new_tensor_1d(c, GGML_TYPE_F32, length), name);
        };
        for (ggml_tensor* tensor :
             {ggml_set_name(weight, "layer.weight"), vector("layer.bias", outputs),
              vector("norm.weight", test.norm_channels()),
              vector("norm.bias", test.norm_channels())}) {
            const std::vector<float> values = random_values(ggml_nelements(tensor), seed++);
            ggml_quantize_chunk(tensor->type, values.data(), tensor->data, 0, ggml_nrows(tensor),
                                tensor->ne[0], nullptr);
            gguf_add_tensor(file.get(), tensor);
        }
        gguf_write_to_file(file.get(), path_.c_str(), false);
    }
    WeightsFile(const WeightsFile&) = delete;
    WeightsFile& operator=(const WeightsFile&) = delete;
    ~WeightsFile() { std::remove(path_.c_str()); }

    const std::string& path() const { return path_; }

private:
    std::string path_;
};

// A case's graph. For the gradient, its result is weighted by cotangent().
class Computation {
public:
    Computation(const Case& test, const GgufFile& file, const BackendChoice& choice,
                bool gradient = false)
        : test_(test), backend_(choice), weights_(file, backend_), graph_(backend_, weights_, 32) {
        Implementation& ops = graph_.operations();
        std::vector<Image> images;
        const auto input = [&](const Shape& shape) {
            inputs_.push_back(graph_.planes_input(shape));
            return ops.from_planes(inputs_.back());
        };
        for (const Shape& shape : test.inputs) images.push_back(input(shape));
        Recording recording(ops, images[test.varied]);
        const Image result = test.build(recording, images);
        output_ =
            graph_.output(gradient ? recording.gradient(result, input(result.shape)) : result);
        // Loading refuses a file with tensors that nothing uses.
        weights_.vector("layer.bias", test.layer.outputs);
        for (const char* name : {"norm.weight", "norm.bias"})
            weights_.vector(name, test.norm_channels());
        if (test.layer.size == 0) weights_.vector("layer.weight", test.layer.outputs);
        weights_.load();
        graph_.allocate();
    }

    static std::vector<float> cotangent(const Case& test, Index count) {
        return random_values(count, test.inputs.size());
    }
    static std::vector<float> direction(const Case& test) {
        const Index count = test.inputs[test.varied].size();
        std::vector<float> values = random_values(count, 99);
        const std::vector<float> start = random_values(count, test.varied);
        for (Index i = 0; i < count; ++i) {
            if (std::abs(start[i]) < 0.01F) values[i] = 0;  // so that it never crosses ReLU's kink
        }
        return values;
    }

    // With the varied input moved along direction().
    std::vector<float> run(float moved = 0, const KeepGoing& keep_going = {}) {
        for (const unsigned run : {1, 0}) {  // twice, so that whatever one run leaves behind shows
            for (unsigned i = 0; i < inputs_.size(); ++i) {
                std::vector<float> values = random_values(ggml_nelements(inputs_[i]), 10 * run + i,
                                                          i == 0 ? test_.offset : 0);
                if (i == test_.varied)
                    std::ranges::transform(values, direction(test_), values.begin(),
                                           [&](float x, float d) { return x + moved * d; });
                Graph::write(inputs_[i], values.data());
            }
            graph_.run(keep_going);
        }
        std::vector<float> values(ggml_nelements(output_));
        Graph::read(output_, values.data());
        return values;
    }

private:
    const Case& test_;
    Backend backend_;
    Weights weights_;
    Graph graph_;
    std::vector<ggml_tensor*> inputs_;
    ggml_tensor* output_;
};

inline double relative_error(const std::vector<float>& ours, const std::vector<float>& expected) {
    double difference = 0;
    double size = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
        difference += std::pow(ours.at(i) - expected[i], 2);
        size += std::pow(expected[i], 2);
    }
    return std::sqrt(difference / size);
}

}  // namespace adm::test
