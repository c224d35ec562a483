// Weights in the order in which the convolution takes them into shared memory.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cuda/launches.h"

namespace adm::cuda {

constexpr int row_bytes = chunk * sizeof(Half);

// Where an octet lies in its row. Eight rows with successive keys keep it in different banks.
constexpr int place(int octet_index, int key) {
    return (octet_index ^ (key & 7)) * octet * static_cast<int>(sizeof(Half));
}

// From f16 [outputs][taps][inputs] to [tile][chunk][tap][the tile's width][chunk], padded with
// zeros, and with each row's number as its key.
std::vector<std::byte> tiled_weights(std::span<const std::byte> rows, int outputs, int taps,
                                     int inputs);
std::vector<std::byte> untiled_weights(std::span<const std::byte> tiles, int outputs, int taps,
                                       int inputs);
Index tiled_halves(int outputs, int taps, int inputs);

}  // namespace adm::cuda
