#include "base/floats.h"

#include <array>
#include <atomic>
#include <new>

namespace adm {
namespace {

// Smaller blocks are the C library's to keep, and larger ones too much to hold in reserve.
constexpr size_t least_kept = size_t{1} << 17;
constexpr size_t most_kept = size_t{1} << 24;

struct alignas(std::max_align_t) Header {
    size_t bytes;
};

std::array<std::atomic<Header*>, 12> spares;  // no lock, which a fork could leave held

// The newest comes first, since it is in the cache. Gives the oldest, if there is no room for it.
Header* keep(Header* block) {
    for (auto& spare : spares) {
        if (block != nullptr) block = spare.exchange(block);
    }
    return block;
}

bool is_worth_keeping(size_t bytes) { return bytes >= least_kept && bytes <= most_kept; }

}  // namespace

void* take_block(size_t bytes) {
    for (size_t i = 0; is_worth_keeping(bytes) && i < spares.size(); ++i) {
        Header* block = spares.at(i).exchange(nullptr);
        if (block != nullptr && block->bytes == bytes) return block + 1;
        operator delete(spares.at(i).exchange(block));
    }
    return new (operator new(sizeof(Header) + bytes)) Header{bytes} + 1;
}

void give_back_block(void* block) {
    Header* header = static_cast<Header*>(block) - 1;
    operator delete(is_worth_keeping(header->bytes) ? keep(header) : header);
}

void release_spare_blocks() {
    for (auto& spare : spares) operator delete(spare.exchange(nullptr));
}

}  // namespace adm
