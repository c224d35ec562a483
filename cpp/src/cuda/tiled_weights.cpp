#include "cuda/tiled_weights.h"

#include <cstring>

namespace adm::cuda {

Index tiled_halves(int outputs, int taps, int inputs) {
    const Tiling tiling = Tiling::of(outputs);
    return Index{tiling.count} * tiling.width * taps * round_up(inputs, chunk);
}

std::vector<std::byte> tiled_weights(std::span<const std::byte> rows, int outputs, int taps,
                                     int inputs) {
    const int width = Tiling::of(outputs).width;
    const int chunks = pieces(inputs, chunk);
    std::vector<std::byte> tiles(tiled_halves(outputs, taps, inputs) * sizeof(Half));
    for (int output = 0; output < outputs; ++output) {
        for (int tap = 0; tap < taps; ++tap) {
            const std::byte* from = &rows[(Index{output} * taps + tap) * inputs * sizeof(Half)];
            for (int input = 0; input < inputs; input += octet) {
                const Index step = (Index{output / width} * chunks + input / chunk) * taps + tap;
                std::byte* to = &tiles[(step * width + output % width) * row_bytes +
                                       place(input % chunk / octet, output)];
                if (inputs - input >= octet) {  // a constant size is one instruction
                    std::memcpy(to, from + input * sizeof(Half), octet * sizeof(Half));
                } else {
                    std::memcpy(to, from + input * sizeof(Half), (inputs - input) * sizeof(Half));
                }
            }
        }
    }
    return tiles;
}

}  // namespace adm::cuda
