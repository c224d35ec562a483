// Runs a grid on one CPU thread. Blocks come in random order. Within one, random warps get turns of
// random length, so that any may run as far ahead of the others as its barriers let it.
#undef _FORTIFY_SOURCE  // which forbids a jump to another stack

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <csetjmp>
#include <numeric>
#include <utility>
#include <vector>

#include "machine.h"

namespace adm::cuda {
namespace emulated {
namespace {

// A thread with a stack of its own. Unlike swapcontext, a switch makes no system call.
class Fiber {
public:
    // `entry` must never return.
    void prepare(std::span<std::byte> stack, void (*entry)()) {
        getcontext(&start_);
        start_.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
        start_.uc_link = nullptr;
        makecontext(&start_, entry, 0);
        is_new_ = true;
    }

    void switch_to(Fiber& other) {
        is_new_ = false;
        if (_setjmp(next_) != 0) return;
        if (other.is_new_) setcontext(&other.start_);
        _longjmp(other.next_, 1);
    }

private:
    std::jmp_buf next_;
    bool is_new_;
    ucontext_t start_;
};

constexpr size_t stack_bytes = (64 << 10) + 320;  // so that stacks fall in different cache sets

// Each mask has a bit for each lane. A thread that is in none has ended.
struct Warp {
    uint32_t ready = ~0U;
    uint32_t meeting = 0;
    uint32_t at_barrier = 0;
    uint32_t waiting = 0;  // for something to land
    Instruction instruction = nullptr;
    Brought brought;
};

Fiber scheduler;
Fiber threads[max_threads];
alignas(16) std::byte stacks[max_threads][stack_bytes];
int started_threads = 0;
std::vector<Warp> warps;
bool lanes_descend;
const std::function<void()>* running;
std::exception_ptr failure;

// The next of a warp's ready threads, and after the last of them the scheduler.
Fiber& next_of(int index) {
    uint32_t& ready = warps[index].ready;
    if (ready == 0) return scheduler;
    const int lane = lanes_descend ? std::bit_width(ready) - 1 : std::countr_zero(ready);
    ready &= ~(1U << lane);
    threadIdx.x = index * warp_size + lane;
    return threads[threadIdx.x];
}

void pause() {
    Fiber& own = threads[threadIdx.x];
    own.switch_to(next_of(own_warp()));
}

void pause_among(uint32_t& lanes) {
    lanes |= 1U << threadIdx.x % warp_size;
    pause();
}

void thread_main() {
    for (;;) {
        try {
            (*running)();
        } catch (...) {  // nothing on this stack could catch it
            if (!failure) failure = std::current_exception();
        }
        pause();
    }
}

void take_turn(int index, unsigned instructions) {
    for (Warp& warp = warps[index]; instructions > 0; --instructions) {
        scheduler.switch_to(next_of(index));
        if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
        if (warp.meeting == 0 || warp.waiting != 0) return;
        require(warp.meeting == ~0U, "only part of a warp reached an instruction of the whole");
        warp.instruction(warp.brought);
        warp.ready = std::exchange(warp.meeting, 0);
    }
}

bool any(uint32_t Warp::* lanes) {
    return std::ranges::any_of(warps, [&](const Warp& warp) { return warp.*lanes != 0; });
}

void release(uint32_t Warp::* lanes) {
    for (Warp& warp : warps) warp.ready |= std::exchange(warp.*lanes, 0);
}

void run_warps() {
    const unsigned longest_turn = 1U << chance() % 16;
    const unsigned turns_for_a_copy = 1U << chance() % 12;
    for (;;) {
        hopper::write_back_barriers();
        int ready[max_threads / warp_size];
        int count = 0;
        for (int index = 0; index < std::ssize(warps); ++index) {
            if (warps[index].ready != 0) ready[count++] = index;
        }
        const bool is_stuck = count == 0 && any(&Warp::waiting);
        if ((is_stuck || chance() % turns_for_a_copy == 0) && hopper::land_a_copy()) {
            release(&Warp::waiting);
        } else if (count > 0) {
            const int index = ready[chance() % count];
            take_turn(index, 1 + chance() % longest_turn);
        } else {
            require(!is_stuck, "deadlock: a thread waits for a phase that never ends");
            if (!any(&Warp::at_barrier)) return;
            release(&Warp::at_barrier);
        }
    }
}

void run_block() {
    poison({shared_memory(), shared_bytes});
    warps.assign(blockDim.x / warp_size, {});
    lanes_descend = chance() % 2 == 0;
    copies::begin_block();
    hopper::begin_block();
    const int started = std::exchange(started_threads, 0);  // a failure leaves them in mid-kernel
    run_warps();
    started_threads = started;
    copies::end_block();
    hopper::end_block();
}

}  // namespace

void meet(Instruction instruction, void* operands) {
    Warp& warp = warps[own_warp()];
    require(warp.meeting == 0 || warp.instruction == instruction,
            "a warp's threads reached different instructions");
    warp.instruction = instruction;
    warp.brought[threadIdx.x % warp_size] = operands;
    pause_among(warp.meeting);
}

void wait_for_landing() { pause_among(warps[own_warp()].waiting); }

}  // namespace emulated

using namespace emulated;

void __syncthreads() { pause_among(warps[own_warp()].at_barrier); }

void run_grid(const Grid& grid, const std::function<void()>& kernel) {
    const auto [across, down, deep] = grid.blocks;
    std::vector<size_t> blocks(size_t{across} * down * deep);
    require(!blocks.empty() && down < 65536 && deep < 65536, "no GPU takes this grid");
    require(grid.threads > 0 && grid.threads <= max_threads && grid.threads % warp_size == 0,
            "a block has ", grid.threads, " threads");
    // The code for sm_80 also runs on sm_86, which has the least.
    require(grid.shared_bytes <= (on_hopper ? 227 : 99) << 10, "a block asks for ",
            grid.shared_bytes, " bytes of shared memory");
    for (; started_threads < grid.threads; ++started_threads)
        threads[started_threads].prepare(stacks[started_threads], thread_main);
    running = &kernel;
    gridDim = grid.blocks;
    blockDim.x = grid.threads;
    shared_bytes = grid.shared_bytes;
    poison(shared_window);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, chance);
    for (const size_t block : blocks) {
        blockIdx = dim3(block % across, block / across % down, block / across / down);
        run_block();
    }
    poison({shared_memory(), shared_bytes});
    require(is_untouched(shared_window), "a thread wrote outside shared memory");
}

}  // namespace adm::cuda
