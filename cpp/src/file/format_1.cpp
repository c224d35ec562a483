// The one place that knows format 1's description of a network.
#include "file/blocks.h"

namespace adm {

std::vector<Block> blocks_of_format_1(const GgufFile& file, bool has_way_up) {
    enum class Way : uint8_t { none, conv, block };
    constexpr Index max_blocks = 32;
    const auto channels = file.integers("adm.unet.channels", 1, max_channels);
    const auto counts = file.integers("adm.unet.blocks", 1, max_blocks);
    const auto down_heads = file.integers("adm.unet.down_heads", 0, max_channels);
    const auto up_heads = file.integers("adm.unet.up_heads", 0, max_channels);
    const auto down = file.choices<Way>("adm.unet.downsample", {"none", "conv", "block"});
    const auto up = file.choices<Way>("adm.unet.upsample", {"none", "conv", "block"});
    const size_t levels = channels.size();
    if (levels > max_levels) file.refuse("the network has over ", max_levels, " levels");
    for (size_t size :
         {counts.size(), down_heads.size(), up_heads.size(), down.size(), up.size()}) {
        if (size != levels) file.refuse("the adm.unet arrays differ in length");
    }

    std::vector<Block> blocks{{"input", BlockKind::conv, channels[0], 0, Resize::none, Skip::save}};
    const auto add = [&](const std::string& name, Index width, Index heads, Skip skip) {
        blocks.push_back({name + ".res", BlockKind::residual, width});
        if (skip == Skip::join) blocks.back().skip = skip;
        if (heads > 0) blocks.push_back({name + ".attn", BlockKind::attention, width, heads});
        if (skip == Skip::save) blocks.back().skip = skip;
    };
    const auto leave = [&](const char* side, size_t level, Way way, Resize resize, Skip skip) {
        if (way == Way::none) return;
        const BlockKind kind = way == Way::conv ? BlockKind::conv : BlockKind::residual;
        blocks.push_back({join(side, level, ".resample"), kind, channels[level], 0, resize, skip});
    };
    for (size_t level = 0; level < levels; ++level) {
        for (Index i = 0; i < counts[level]; ++i)
            add(join("down.", level, ".", i), channels[level], down_heads[level], Skip::save);
        leave("down.", level, down[level], Resize::down, Skip::save);
    }
    const Index middle_heads = file.integer("adm.unet.middle_heads", 0, max_channels);
    add("middle.0", channels.back(), middle_heads, Skip::none);
    if (!file.flag("adm.unet.middle_attention_norm") && middle_heads > 0)
        blocks.back().kind = BlockKind::attention_without_norm;
    add("middle.1", channels.back(), 0, Skip::none);
    for (size_t level = levels; has_way_up && level-- > 0;) {
        for (Index i = 0; i <= counts[level]; ++i)
            add(join("up.", level, ".", i), channels[level], up_heads[level], Skip::join);
        leave("up.", level, up[level], Resize::up, Skip::none);
    }
    return blocks;
}

}  // namespace adm
