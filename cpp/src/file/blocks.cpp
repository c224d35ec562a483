#include "file/blocks.h"

#include <algorithm>
#include <set>

namespace adm {
namespace {

// `before` is null for the first block, which takes any channels.
bool can_follow(const Block& block, const Block* before) {
    const bool is_plain = block.resize == Resize::none && block.skip != Skip::join;
    if (before == nullptr) return block.kind == BlockKind::conv && is_plain;
    return block.kind < BlockKind::pyramid || (is_plain && block.channels == before->channels);
}

struct Place {
    Index depth;
    Index pyramids;     // so far
    Index saved_depth;  // of what would be joined
};

bool can_stand(const Block& block, const Place& place, bool has_way_up) {
    if (block.kind == BlockKind::pyramid) return has_way_up && place.pyramids + 1 == place.depth;
    if (block.skip == Skip::join && !(has_way_up && place.saved_depth == place.depth)) return false;
    return block.resize != Resize::up || (has_way_up && place.depth > 0);
}

void check_widths(const GgufFile& file, const Block& block, Index inputs) {
    if (block.attends()) check_heads(file, block.channels, block.heads);
    if (block.kind != BlockKind::residual && !block.attends()) return;
    for (const Index width : {inputs, block.channels})
        check_groups(file, width, block.groups_of(width));
}

}  // namespace

void check_heads(const GgufFile& file, Index channels, Index heads) {
    if (heads == 0 || channels % heads != 0)
        file.refuse(heads, " attention heads do not divide ", channels, " channels");
}

void check_groups(const GgufFile& file, Index channels, Index groups) {
    if (channels % groups != 0)
        file.refuse(groups, " groups do not divide ", channels, " channels");
}

std::vector<Block> read_blocks(const GgufFile& file) {
    const auto names = file.texts("adm.blocks.name");
    const auto kinds = file.choices<BlockKind>(
        "adm.blocks.kind", {"conv", "residual", "pyramid", "attention", "attention_without_norm"});
    const auto channels = file.integers("adm.blocks.channels", 1, max_channels);
    const auto heads = file.integers("adm.blocks.heads", 0, max_channels);
    const auto resizes = file.choices<Resize>("adm.blocks.resize", {"none", "down", "up"});
    const auto skips = file.choices<Skip>("adm.blocks.skip", {"none", "save", "join"});
    const auto groups = file.integers("adm.blocks.groups", 1, max_channels);
    const Index least_group = file.integer("adm.unet.least_group", 1, max_channels);
    for (size_t size : {kinds.size(), channels.size(), heads.size(), resizes.size(), skips.size(),
                        groups.size()}) {
        if (size != names.size()) file.refuse("the adm.blocks arrays differ in length");
    }
    std::vector<Block> blocks;
    blocks.reserve(names.size());
    for (size_t i = 0; i < names.size(); ++i)
        blocks.push_back({names[i], kinds[i], channels[i], heads[i], resizes[i], skips[i],
                          groups[i], least_group});
    return blocks;
}

Index check_blocks(const GgufFile& file, const std::vector<Block>& blocks, bool has_way_up) {
    std::set<std::string> names;  // each once, since the file's tensors bound the graph's size
    std::vector<std::pair<Index, Index>> saved;  // the depth and the channels of each
    Index depth = 0;
    Index deepest = 0;
    Index pyramids = 0;
    const Block* before = nullptr;
    Index width = 0;
    for (const Block& block : blocks) {
        const bool joins = block.skip == Skip::join;
        if (!names.insert(block.name).second || !can_follow(block, before) ||
            !can_stand(block, {depth, pyramids, saved.empty() ? -1 : saved.back().first},
                       has_way_up))
            file.refuse("the block ", block.name, " is misplaced");
        pyramids += static_cast<Index>(block.kind == BlockKind::pyramid);
        check_widths(file, block, width + (joins ? saved.back().second : 0));
        if (joins) saved.pop_back();
        if (block.resize != Resize::none) depth += block.resize == Resize::down ? 1 : -1;
        if (block.skip == Skip::save) saved.emplace_back(depth, block.channels);
        deepest = std::max(deepest, depth);
        before = &block;
        width = block.channels;
    }
    if (deepest >= max_levels) file.refuse("the network has over ", max_levels, " levels");
    if (has_way_up && (depth != 0 || !saved.empty())) file.refuse("the way up is incomplete");
    return deepest;
}

}  // namespace adm
