// Runs one small computation on a back end, with seeded weights and inputs.
#pragma once

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "operations/graph.h"

namespace adm::test {

struct Case {
    std::string name;
    ggml_type type;
    KernelShape layer;  // the weights named "layer"; a size of 0 stands for a norm's
    std::vector<Shape> inputs;
    std::function<Image(Operations&, const std::vector<Image>&)> build;
    float offset = 0;  // added to the first input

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
        : path_(std::filesystem::temp_directory_path() / join("adm-test-", getpid(), ".gguf")) {
        const auto [outputs, size, inputs] = test.layer;
        const ggml_context_ptr context(
            ggml_init({.mem_size = static_cast<size_t>(4 * outputs * (2 + size * size * inputs) +
                                                       8 * inputs + 4096)}));
        ggml_context* c = context.get();
        ggml_tensor* weight = ggml_new_tensor_1d(c, GGML_TYPE_F32, outputs);
        if (size == 1) weight = ggml_new_tensor_2d(c, test.type, inputs, outputs);
        if (size == 3) weight = ggml_new_tensor_4d(c, test.type, inputs, size, size, outputs);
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

inline std::vector<float> compute(const Case& test, const GgufFile& file,
                                  const BackendChoice& choice, const KeepGoing& keep_going = {}) {
    const Backend backend(choice);
    Weights weights(file, backend);
    Graph graph(backend, weights);
    std::vector<ggml_tensor*> inputs;
    std::vector<Image> images;
    for (const Shape& shape : test.inputs) {
        inputs.push_back(graph.planes_input(shape));
        images.push_back(graph.operations().from_planes(inputs.back()));
    }
    const Image result = test.build(graph.operations(), images);
    const ggml_tensor* output = graph.output(result);
    // Loading refuses a file with tensors that nothing uses.
    weights.vector("layer.bias", test.layer.outputs);
    for (const char* name : {"norm.weight", "norm.bias"})
        weights.vector(name, test.norm_channels());
    if (test.layer.size == 0) weights.vector("layer.weight", test.layer.outputs);
    weights.load();
    graph.allocate();
    std::vector<float> values(result.shape.size());
    for (const unsigned run : {1, 0}) {  // twice, so that whatever one run leaves behind shows
        for (unsigned i = 0; i < inputs.size(); ++i) {
            Graph::write(inputs[i], random_values(test.inputs[i].size(), 10 * run + i,
                                                  i == 0 ? test.offset : 0)
                                        .data());
        }
        graph.run(keep_going);
    }
    Graph::read(output, values.data());
    return values;
}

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
