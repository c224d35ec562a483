#include "base/crc32.h"

#include <array>

namespace adm {
namespace {

constexpr size_t stride = 16;

// [n][byte]: what the byte adds to the remainder once n more have followed it.
constexpr auto remainders = [] {
    std::array<std::array<uint32_t, 256>, stride> table{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
        uint32_t value = byte;
        for (auto& row : table) {
            for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1) * 0xEDB88320;
            row[byte] = value;
        }
    }
    return table;
}();

template <size_t Count>
uint32_t advance(uint32_t state, const std::byte* data) {
    uint32_t next = Count == 1 ? state >> 8 : 0;
#pragma GCC unroll 16  // also where the build asks for small code
    for (size_t done = 0; done < Count; ++done) {
        const size_t i =
            Count - 1 - done;  // last to first, so that most terms need not await `state`
        const uint32_t pending = i < sizeof state ? state >> 8 * i & 0xFF : 0;
        next ^= remainders[Count - 1 - i][static_cast<uint32_t>(data[i]) ^ pending];
    }
    return next;
}

}  // namespace

uint32_t crc32(std::span<const std::byte> data, uint32_t before) {
    uint32_t state = ~before;
    for (; data.size() >= stride; data = data.subspan(stride))
        state = advance<stride>(state, data.data());
    for (const std::byte& byte : data) state = advance<1>(state, &byte);
    return ~state;
}

}  // namespace adm
