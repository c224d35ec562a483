// Hopper's barriers, bulk copies and products. A bulk copy spoils its destination as it starts, and
// lands at any later time. A product reads its factors both as it starts and when it is awaited,
// and only then changes its sums.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "tensor_core.h"

namespace adm::cuda {

using namespace emulated;

namespace {

struct Barrier {
    unsigned opener;  // a thread
    bool is_fenced = false;
    bool has_arrival = false;  // in this phase
    uint32_t parity = 0;
};

struct BulkCopy {
    std::span<std::byte> to;
    const void* from;
    Barrier* barrier;
};

// One thread's view of a wgmma.
struct Operands {
    float (*sums)[4];
    const uint32_t* a;
    uint64_t descriptor;
    int width;
};

// A warp's quarter of one.
struct Product {
    struct Factors {
        LeftFactor a;
        std::array<RightFactor, 256 / 8> b;  // eight columns each
    };

    std::array<Operands, warp_size> lanes;
    Factors at_start;

    explicit Product(const Lanes<Operands>& brought) {
        for (int lane = 0; lane < warp_size; ++lane) {
            lanes[lane] = brought[lane];
            require(lanes[lane].descriptor == lanes[0].descriptor, "a warp's descriptors differ");
        }
        read(at_start);
    }

    // B has its depths side by side. Each eight of its columns are 128 bytes apart, and the swizzle
    // adds bits 7 to 9 of an address to bits 4 to 6, without carry.
    void read(Factors& to) const {
        for (int lane = 0; lane < warp_size; ++lane)
            std::memcpy(&to.a[lane], lanes[lane].a, sizeof to.a[lane]);
        const uint64_t descriptor = lanes[0].descriptor;
        constexpr uint64_t field = (1 << 14) - 1;
        require((descriptor & ~(field | field << 16 | field << 32)) == uint64_t{1} << 62,
                "only a descriptor with the 128-byte swizzle and no base offset is emulated");
        const uint32_t start = (descriptor & field) * 16;
        const uint32_t stride = (descriptor >> 32 & field) * 16;
        for (int column = 0; column < lanes[0].width; ++column) {
            for (int half = 0; half < 2; ++half) {
                const uint32_t plain = start + column / 8 * stride + column % 8 * 128 + half * 16;
                std::memcpy(&to.b[column / 8][column % 8][4 * half],
                            shared_at(plain ^ (plain >> 7 & 7) << 4, 16).data(), 16);
            }
        }
    }

    void finish() const {
        Factors now;
        read(now);
        const int octets = lanes[0].width / 8;
        require(std::memcmp(&now, &at_start, sizeof now.a + octets * sizeof now.b[0]) == 0,
                "a factor changed under a product in flight");
        const TensorCore core(now.a);
        for (int j = 0; j < octets; ++j)
            core.multiply(now.b[j], [&](int lane) { return lanes[lane].sums[j]; });
    }
};

struct Products {
    std::vector<Product> in_flight;
    size_t committed;
    bool is_fenced;
};

std::map<uint32_t, Barrier> barriers;  // by address
std::vector<BulkCopy> bulk_copies;
Products products_of[max_threads / warp_size];

Barrier& barrier_at(uint32_t address) {
    const auto found = barriers.find(address);
    require(found != barriers.end(), "a barrier is used before it is opened");
    return found->second;
}

}  // namespace

void hopper::begin_block() {
    barriers.clear();
    bulk_copies.clear();
    for (Products& own : products_of) {
        own.in_flight.clear();
        own.committed = 0;
        own.is_fenced = false;
    }
}

bool hopper::land_a_copy() {
    if (bulk_copies.empty()) return false;
    std::swap(bulk_copies[chance() % bulk_copies.size()], bulk_copies.back());
    const auto [to, from, barrier] = bulk_copies.back();
    bulk_copies.pop_back();
    std::memcpy(to.data(), from, to.size());
    barrier->has_arrival = false;
    barrier->parity ^= 1;
    return true;
}

// A barrier's memory is its own until mbarrier.inval, which we never use. The hardware may keep it
// in a cache, and write it back at any time. Its upper half then reads as NaN.
void hopper::write_back_barriers() {
    for (const auto& [address, barrier] : barriers) {
        const uint64_t word = 0x7FFF'F800'001F'FFFE | uint64_t{barrier.parity} << 63;
        std::memcpy(shared_at(address, sizeof word, sizeof word).data(), &word, sizeof word);
    }
}

void hopper::end_block() {
    require(bulk_copies.empty(), "a block ended with a bulk copy in flight");
    for (const Products& own : products_of)
        require(own.in_flight.empty(), "a block ended with a product in flight");
}

void open_barrier(uint32_t barrier) {
    require(on_hopper, "only Hopper has these barriers");
    require(barriers.emplace(barrier, Barrier{threadIdx.x}).second, "a barrier is opened twice");
}

void fence_background() {
    for (auto& [address, barrier] : barriers) barrier.is_fenced |= barrier.opener == threadIdx.x;
}

void copy_bulk(uint32_t to, const void* from, uint32_t barrier, int bytes) {
    Barrier& own = barrier_at(barrier);
    require(own.is_fenced, "a bulk copy uses a barrier whose opening was not fenced");
    require(!own.has_arrival, "a barrier has two arrivals in one phase");
    require((reinterpret_cast<uintptr_t>(from) | bytes) % 16 == 0, "a bulk copy is misaligned");
    own.has_arrival = true;
    bulk_copies.push_back({shared_at(to, bytes), from, &own});
    poison(bulk_copies.back().to);
}

void await_phase(uint32_t barrier, uint32_t parity) {
    for (const Barrier& own = barrier_at(barrier); own.parity == parity;) wait_for_landing();
}

void fence_products() {
    require(on_hopper && blockDim.x % (4 * warp_size) == 0,
            "wgmma needs Hopper, and fours of warps");
    meet([](const Brought&) { products_of[own_warp()].is_fenced = true; });
}

void multiply_async(float (*sums)[4], const uint32_t (&a)[4], uint64_t b, int width) {
    Operands operands{sums, a, b, width};
    meet(
        [](const Brought& brought) {
            Products& own = products_of[own_warp()];
            require(own.is_fenced, "a product starts without a fence");
            own.in_flight.emplace_back(Lanes<Operands>{brought});
        },
        &operands);
}

void commit_products() {
    meet([](const Brought&) {
        Products& own = products_of[own_warp()];
        own.committed = own.in_flight.size();
        own.is_fenced = false;  // the next group has new factors in its registers
    });
}

void await_products() {
    meet([](const Brought&) {
        Products& own = products_of[own_warp()];
        const auto end = own.in_flight.begin() + std::exchange(own.committed, 0);
        std::for_each(own.in_flight.begin(), end, std::mem_fn(&Product::finish));
        own.in_flight.erase(own.in_flight.begin(), end);
    });
}

}  // namespace adm::cuda
