#include "networks/self_check.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "networks/graph.h"
#include "operations/recording.h"

namespace adm {
namespace {

constexpr Shape input{1, 10, 6, 32};  // two cells, neither of them full
constexpr float tolerance = 2e-2F;    // of any value, as a share of the largest

// Each width of a tile has kernels of its own, with a halo and without.
constexpr std::array<FilterShape, 8> filters{{{32, 3, 32},
                                              {64, 3, 32},
                                              {96, 3, 32},
                                              {128, 3, 32},
                                              {32, 1, 32},
                                              {64, 1, 32},
                                              {96, 1, 32},
                                              {128, 1, 32}}};
constexpr FilterShape qkv{240, 1, 32};
constexpr FilterShape deep{32, 3, 160};  // its sum is split

Layer layer_of(const FilterShape& filter) {
    return {join(filter.size, "x", filter.size, ".", filter.inputs, ".", filter.outputs)};
}

std::vector<float> values_of(Index count, float size) {
    std::minstd_rand engine(count);
    std::vector<float> values(count);
    for (float& value : values) value = size * (static_cast<float>(engine()) * 0x1p-30F - 1);
    return values;
}

Bytes weights_file() {
    const Context context(2 * filters.size() + 6);
    const gguf_context_ptr header(gguf_init_empty());
    Bytes data;
    const auto add = [&](const std::string& name, FilterShape shape, float size) {
        ggml_tensor* tensor =
            ggml_new_tensor(context.get(), GGML_TYPE_F32, 4, extent_of(shape).data());
        gguf_add_tensor(header.get(), ggml_set_name(tensor, name.c_str()));
        const std::vector<float> values =
            values_of(round_up(shape.values(), GGUF_DEFAULT_ALIGNMENT / sizeof(float)), size);
        std::ranges::copy(std::as_bytes(std::span(values)), std::back_inserter(data));
    };
    const auto add_layer = [&](const FilterShape& filter) {
        const auto fan_in = static_cast<float>(filter.size * filter.size * filter.inputs);
        add(layer_of(filter).weight(), filter, 3 / std::sqrt(fan_in));
        add(layer_of(filter).bias(), {1, 1, filter.outputs}, 0.1F);
    };
    std::ranges::for_each(filters, add_layer);
    add_layer(qkv);
    add_layer(deep);
    add("norm.weight", {1, 1, input.channels}, 1);
    add("norm.bias", {1, 1, input.channels}, 0.1F);
    Bytes file(gguf_get_meta_size(header.get()));
    gguf_get_meta_data(header.get(), file.data());
    file.insert(file.end(), data.begin(), data.end());
    return file;
}

std::map<std::string, std::vector<float>> results_on(const Backend& backend, const GgufFile& file) {
    Weights weights(file, backend);
    Graph graph(backend, weights, 32);
    ggml_tensor* planes = graph.planes_input(input);
    const Image x = graph.operations().from_planes(planes);
    Recording ops(graph.operations(), x);
    const auto conv = [&](Image from, const FilterShape& filter, Index stride = 1) {
        return ops.conv(from, layer_of(filter), {filter.outputs, filter.size, stride});
    };
    const Image normed = ops.norm(x, {"norm"}, {1e-5F, 8, true});
    std::vector<std::pair<std::string, ggml_tensor*>> outputs;
    outputs.reserve(filters.size());
    for (const FilterShape& filter : filters)
        outputs.emplace_back("the convolution " + layer_of(filter).name,
                             graph.output(conv(normed, filter)));
    const Image tokens = conv(normed, qkv);
    const Image attended = ops.concat(ops.attention(tokens, 1), ops.attention(tokens, 2));
    const Image y = ops.downsample(ops.upsample(conv(attended, deep, 2)));
    outputs.emplace_back("attention", graph.output(attended));
    outputs.emplace_back("the strided convolution", graph.output(y));
    outputs.emplace_back("the mean", graph.output(ops.mean(y)));
    outputs.emplace_back("the gradient", graph.output(ops.gradient(y, y)));
    weights.load();
    graph.allocate();
    Graph::write(planes, values_of(input.size(), 1).data());
    graph.run({});
    std::map<std::string, std::vector<float>> results;
    for (const auto& [name, output] : outputs) {
        results[name].resize(ggml_nelements(output));
        Graph::read(output, results[name].data());
    }
    return results;
}

}  // namespace

void check_against_cpu(const Backend& gpu) {
    const Bytes bytes = weights_file();
    const GgufFile file({"the kernels' check", bytes});
    const auto ours = results_on(gpu, file);
    const Backend cpu({.device = "cpu", .kernels = "portable", .threads = 1});
    for (const auto& [name, expected] : results_on(cpu, file)) {
        const float bound =
            tolerance * std::max(std::ranges::max(expected), -std::ranges::min(expected));
        const auto is_near = [=](float a, float b) { return std::abs(a - b) <= bound; };
        if (!std::ranges::equal(ours.at(name), expected, is_near))
            fail(Fault::device, "on this GPU ", name,
                 " differs from the CPU's; please report that");
    }
}

}  // namespace adm
