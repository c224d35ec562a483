#include "implementations/launch_nodes.h"

#include <algorithm>
#include <span>
#include <utility>

namespace adm {
namespace {

bool overlap(const ggml_tensor* a, const ggml_tensor* b) {
    const auto starts_in = [](const ggml_tensor* inner, const ggml_tensor* outer) {
        return reinterpret_cast<uintptr_t>(inner->data) - reinterpret_cast<uintptr_t>(outer->data) <
               ggml_nbytes(outer);
    };
    return a != nullptr && b != nullptr && (starts_in(a, b) || starts_in(b, a));
}

bool disturbs(const ggml_tensor* writer, const ggml_tensor* other) {
    return overlap(writer, other) || std::ranges::any_of(other->src, [&](const ggml_tensor* read) {
               return overlap(writer, read);
           });
}

bool is_linear(const cuda::Launch& launch) {
    const auto* conv = std::get_if<cuda::Convolution>(&launch);
    return conv != nullptr && conv->is_linear();
}

}  // namespace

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

// A linear layer alone, as each block has for the time, would leave the GPU all but idle. ggml has
// planned the memory for one node after another, so only the addresses tell which may run at once.
std::vector<cuda::SideBySide> LaunchNodes::grouped(std::span<ggml_tensor* const> nodes) const {
    std::vector<cuda::SideBySide> groups;
    for (size_t i = 0; i < nodes.size(); ++i) {
        Reads reads;
        const cuda::Launch launch = nodes_.at(nodes[i])(reads, nodes[i]->data);
        const auto clashes = [&](const ggml_tensor* earlier) {
            return disturbs(earlier, nodes[i]) || disturbs(nodes[i], earlier);
        };
        if (i == 0 || !is_linear(launch) || !is_linear(groups.back()[0]) ||
            std::ranges::any_of(nodes.first(i).last(groups.back().size()), clashes))
            groups.emplace_back();
        groups.back().push_back(launch);
    }
    return groups;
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
            stretches.push_back({.ours = gpu_->record(grouped(nodes))});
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
