#include "guarded.h"

#include <sys/mman.h>

#include <algorithm>
#include <deque>

#include "buffers.h"
#include "cuda/kernels.cuh"
#include "machine.h"

namespace adm::cuda::emulated {
namespace {

constexpr size_t guard_bytes = 1 << 20;  // a multiple of any page
constexpr size_t margin_bytes = 4 << 10;
constexpr size_t widest_access = 16;

// Room for one buffer at a time, between pages that may not be touched.
class Room {
public:
    Room() = default;
    Room(const Room&) = delete;
    Room& operator=(const Room&) = delete;
    ~Room() { unmap(); }

    // Against either end, and as misaligned as the original.
    std::span<std::byte> take(const Buffer& buffer) {
        const size_t skew = reinterpret_cast<uintptr_t>(buffer.data) % widest_access;
        const size_t padded = round_up(skew + buffer.bytes, widest_access);
        const size_t needed = padded + margin_bytes;
        if (needed > pages_.size()) map(round_up(needed, guard_bytes));
        const bool at_start = chance() % 2 == 0;
        used_ = at_start ? pages_.first(needed) : pages_.last(needed);
        poison(used_);
        own_ = (at_start ? used_ : used_.last(padded)).subspan(skew, buffer.bytes);
        if (buffer.use == Buffer::read) std::memcpy(own_.data(), buffer.data, buffer.bytes);
        return own_;
    }

    void give_back(const Buffer& buffer) const {
        require(is_untouched({used_.data(), own_.data()}) &&
                    is_untouched({own_.data() + own_.size(), used_.data() + used_.size()}),
                "it wrote outside a buffer");
        if (buffer.use == Buffer::read) {
            require(std::memcmp(buffer.data, own_.data(), buffer.bytes) == 0, "it wrote an input");
            return;
        }
        require(buffer.use != Buffer::filled || !has_poison(), "poison reached its result");
        std::memcpy(buffer.data, own_.data(), buffer.bytes);
    }

private:
    // Arithmetic hands on the payload of a NaN, and the NaN of an overflow has none. A word's upper
    // half shows that, whether it is an f16 or part of an f32.
    bool has_poison() const {
        const std::span words(reinterpret_cast<const uint32_t*>(own_.data()), own_.size() / 4);
        return std::ranges::any_of(words, [](uint32_t word) { return (~word & 0x7FFF0000) == 0; });
    }

    void map(size_t bytes) {
        void* whole =
            mmap(nullptr, bytes + 2 * guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (whole == MAP_FAILED) throw std::bad_alloc();
        unmap();
        pages_ = {static_cast<std::byte*>(whole) + guard_bytes, bytes};
        require(mprotect(pages_.data(), bytes, PROT_READ | PROT_WRITE) == 0, "mprotect failed");
    }

    void unmap() const {
        if (!pages_.empty()) munmap(pages_.data() - guard_bytes, pages_.size() + 2 * guard_bytes);
    }

    std::span<std::byte> pages_;
    std::span<std::byte> used_;
    std::span<std::byte> own_;
};

}  // namespace

void require_apart(SideBySide group) {
    std::vector<Buffer> earlier;
    for (Launch& launch : group) {
        for (const Buffer& a : buffers_of(launch)) {
            for (const Buffer& b : earlier) {
                require((a.use == Buffer::read && b.use == Buffer::read) ||
                            a.data + a.bytes <= b.data || b.data + b.bytes <= a.data,
                        "a result overlaps memory that is in use at the same time");
            }
            earlier.push_back(a);
        }
    }
}

void run_guarded(Launch launch) {
    static std::deque<Room> rooms;  // kept, since fresh pages are slow
    const std::vector<Buffer> buffers = buffers_of(launch);
    rooms.resize(std::max(rooms.size(), buffers.size()));
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i].move(rooms[i].take(buffers[i]).data());
    enqueue(Queue{}, launch);
    for (size_t i = 0; i < buffers.size(); ++i) rooms[i].give_back(buffers[i]);
}

}  // namespace adm::cuda::emulated
