// What the parts of the emulator share.
#pragma once

#include <array>
#include <cstring>
#include <random>
#include <span>

#include "base/error.h"
#include "cuda/hopper.cuh"

namespace adm::cuda::emulated {

constexpr int warp_size = 32;
constexpr int max_threads = 1024;

// The source of every choice that the hardware is free to make.
inline std::mt19937 chance;

template <typename... Parts>
void require(bool holds, const Parts&... otherwise) {
    if (!holds) [[unlikely]]
        fail(Fault::compute, otherwise...);
}

// Memory that holds nothing yet holds NaN, both as f16 and as f32.
inline void poison(std::span<std::byte> memory) { std::memset(memory.data(), 0xFF, memory.size()); }

inline bool is_untouched(std::span<const std::byte> poisoned) {
    return poisoned.empty() || (poisoned[0] == std::byte{0xFF} &&
                                std::memcmp(&poisoned[0], &poisoned[1], poisoned.size() - 1) == 0);
}

inline uint32_t shared_bytes;  // of the running block

inline std::span<std::byte> shared_at(uint32_t address, uint32_t bytes, uint32_t alignment = 16) {
    const uint64_t offset = address - shared_address(shared_memory());
    require(offset + bytes <= shared_bytes, "an instruction reaches outside shared memory");
    require(address % alignment == 0, "an address in shared memory is misaligned");
    return {shared_window + address, bytes};
}

// An instruction of a whole warp. Each thread brings operands, and all are there when it runs.
using Brought = std::array<void*, warp_size>;
using Instruction = void (*)(const Brought&);
void meet(Instruction instruction, void* operands = nullptr);

template <typename Operands>
struct Lanes {
    const Brought& brought;
    Operands& operator[](int lane) const { return *static_cast<Operands*>(brought[lane]); }
};

inline int own_warp() { return static_cast<int>(threadIdx.x / warp_size); }

// Stops this thread until something lands.
void wait_for_landing();

// What the scheduler asks of the instructions that work in the background.
namespace copies {
void begin_block();
void end_block();
}  // namespace copies

namespace hopper {
void begin_block();
bool land_a_copy();  // false if none is in flight
void write_back_barriers();
void end_block();
}  // namespace hopper

}  // namespace adm::cuda::emulated
