// traffic MODEL.gguf: the nodes of one pass on a GPU, and the bytes that they read and write, in
// each implementation. It needs no GPU, and knows nothing of what a back end fuses.
#include <iostream>
#include <map>
#include <set>

#include "file/config.h"
#include "networks/graph.h"
#include "networks/replay.h"

using namespace adm;

namespace {

// Each operand counts once, and a view counts only the values that it covers.
size_t bytes_moved(const ggml_tensor* node) {
    std::set<const ggml_tensor*> operands(std::begin(node->src), std::end(node->src));
    operands.erase(nullptr);
    operands.insert(node);
    size_t bytes = 0;
    for (const ggml_tensor* operand : operands) {
        const ggml_tensor* whole = operand->view_src != nullptr ? operand->view_src : operand;
        if (whole->op == GGML_OP_NONE) continue;  // a weight
        bytes +=
            std::min(ggml_nbytes(operand), ggml_row_size(operand->type, ggml_nelements(operand)));
    }
    return bytes;
}

}  // namespace

int main(int argc, char** argv) try {
    const GgufFile file({argc == 2 ? argv[1] : "MODEL.gguf"});
    const ModelConfig config = read_config(file);
    for (const char* kernels : {"portable", "cuda"}) {
        const Backend backend({.device = "cpu", .kernels = kernels, .short_cuts = ShortCuts{}});
        Weights weights(file, backend);
        const Program& program = config.program;
        Graph graph(backend, weights, program.calls.size());
        const Feeds feeds{
            graph.planes_input({1, config.image.height, config.image.width, program.in_channels}),
            graph.planes_input({1, 1, 1, program.time_channels}), graph.labels_input(1)};
        Recording recording(graph.operations(), graph.operations().from_planes(feeds.image));
        graph.output(replay(program, graph.operations(), recording, feeds));
        std::map<std::string, std::pair<int, double>> totals;
        for (const ggml_tensor* node : graph.nodes()) {
            if (node->view_src != nullptr) continue;
            for (const char* name : {"all", ggml_op_desc(node)}) {
                ++totals[name].first;
                totals[name].second += static_cast<double>(bytes_moved(node)) / 1e9;
            }
        }
        std::cout << kernels << ", without the weights:\n";
        for (const auto& [name, total] : totals)
            std::cout << "  " << name << ": " << total.first << " nodes, " << total.second
                      << " GB\n";
    }
    return 0;
} catch (const std::exception& error) {
    std::cout << error.what() << "\n";
    return 1;
}
