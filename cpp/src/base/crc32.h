#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace adm {

// zlib's CRC-32, carried on from that of the bytes before. libadm links nothing but ggml.
uint32_t crc32(std::span<const std::byte> data, uint32_t before = 0);

}  // namespace adm
