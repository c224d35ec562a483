#include "operations/launch_nodes.h"

#include <algorithm>
#include <span>
#include <utility>

namespace adm {

ggml_tensor* LaunchNodes::add(const std::array<Index, 4>& floats, Describe describe) {
    Reads reads;
    describe(reads, nullptr);
    std::vector<ggml_tensor*>& sources = reads.tensors();
    ggml_tensor* node =
        ggml_custom_4d(context_, GGML_TYPE_F32, floats[0], floats[1], floats[2], floats[3],
                       sources.data(), static_cast<int>(sources.size()), nullptr, 1, nullptr);
    nodes_.emplace(node, std::move(describe));
    return node;
}

std::vector<LaunchNodes::Stretch> LaunchNodes::cut(ggml_cgraph* graph) {
    std::vector<Stretch> stretches;
    const std::span all(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph));
    const auto is_ours = [&](const ggml_tensor* node) { return nodes_.contains(node); };
    for (auto first = all.begin(); first != all.end();) {
        const auto end = std::find_if(first, all.end(), [&](const ggml_tensor* node) {
            return is_ours(node) != is_ours(*first);
        });
        const std::span nodes(std::exchange(first, end), end);
        if (is_ours(nodes[0])) {
            std::vector<cuda::Launch> launches;
            Reads reads;
            for (ggml_tensor* node : nodes) launches.push_back(nodes_.at(node)(reads, node->data));
            stretches.push_back({.ours = gpu_->record(launches)});
        } else {
            stretches.push_back({.stock = stock_graphs_.emplace_back(nodes).get()});
        }
    }
    return stretches;
}

void LaunchNodes::run(ggml_cgraph* graph, const Backend& backend) {
    if (!stretches_.contains(graph)) stretches_.emplace(graph, cut(graph));
    for (const Stretch& stretch : stretches_.at(graph))
        stretch.ours ? stretch.ours() : backend.compute(stretch.stock, {});
}

}  // namespace adm
