// A network's body, as the blocks that run one after the other.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "file/gguf_file.h"

namespace adm {

constexpr Index max_channels = 65536;
constexpr Index max_levels = 12;

// A `pyramid` follows each step down. It adds a strided convolution of the network's input, and
// from then on of the pyramid before it.
enum class BlockKind : uint8_t { conv, residual, pyramid, attention, attention_without_norm };
enum class Resize : uint8_t { none, down, up };
// `save` puts the block's result on a stack. `join` takes the latest from it, and appends that to
// the channels of the block's input.
enum class Skip : uint8_t { none, save, join };

struct Block {
    std::string name;  // the prefix of its tensors
    BlockKind kind;
    Index channels;  // of its result
    Index heads = 0;
    Resize resize = Resize::none;
    Skip skip = Skip::none;
    Index groups = 32;      // of its norms, at most
    Index least_group = 1;  // in channels

    Index groups_of(Index width) const { return std::clamp<Index>(width / least_group, 1, groups); }
    bool attends() const { return kind >= BlockKind::attention; }
};

std::vector<Block> read_blocks(const GgufFile& file);
// Format 1 describes whole levels, whose blocks are alike.
std::vector<Block> blocks_of_format_1(const GgufFile& file, bool has_way_up);

// Refuses blocks that do not fit together, and gives how often they halve the size.
Index check_blocks(const GgufFile& file, const std::vector<Block>& blocks, bool has_way_up);
void check_heads(const GgufFile& file, Index channels, Index heads);
void check_groups(const GgufFile& file, Index channels, Index groups);

}  // namespace adm
