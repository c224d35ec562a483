#include "cuda/tiled_weights.h"

#include <cstring>

namespace adm::cuda {
namespace {

// Calls visit(its place in the rows, its place in the tiles, its size) for each octet, in bytes.
template <typename Visit>
void for_each_octet(int outputs, int taps, int inputs, Visit visit) {
    const int width = Tiling::of(outputs).width;
    const int chunks = pieces(inputs, chunk);
    for (int output = 0; output < outputs; ++output) {
        for (int tap = 0; tap < taps; ++tap) {
            for (int input = 0; input < inputs; input += octet) {
                const Index step = (Index{output / width} * chunks + input / chunk) * taps + tap;
                const Index in_rows =
                    ((Index{output} * taps + tap) * inputs + input) * sizeof(Half);
                const Index in_tiles = (step * width + output % width) * row_bytes +
                                       place(input % chunk / octet, output);
                if (inputs - input >= octet) {  // a constant size is one instruction
                    visit(in_rows, in_tiles, octet * sizeof(Half));
                } else {
                    visit(in_rows, in_tiles, (inputs - input) * sizeof(Half));
                }
            }
        }
    }
}

}  // namespace

Index tiled_halves(int outputs, int taps, int inputs) {
    const Tiling tiling = Tiling::of(outputs);
    return Index{tiling.count} * tiling.width * taps * round_up(inputs, chunk);
}

std::vector<std::byte> tiled_weights(std::span<const std::byte> rows, int outputs, int taps,
                                     int inputs) {
    std::vector<std::byte> tiles(tiled_halves(outputs, taps, inputs) * sizeof(Half));
    for_each_octet(outputs, taps, inputs, [&](Index row, Index tile, size_t bytes) {
        std::memcpy(&tiles[tile], &rows[row], bytes);
    });
    return tiles;
}

std::vector<std::byte> untiled_weights(std::span<const std::byte> tiles, int outputs, int taps,
                                       int inputs) {
    std::vector<std::byte> rows(Index{outputs} * taps * inputs * sizeof(Half));
    for_each_octet(outputs, taps, inputs, [&](Index row, Index tile, size_t bytes) {
        std::memcpy(&rows[row], &tiles[tile], bytes);
    });
    return rows;
}

}  // namespace adm::cuda
