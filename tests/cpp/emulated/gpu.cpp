// A GPU on one CPU thread, which is as awkward as a real one may be: each warp runs as far as it
// can before the next starts, a copy lands only when it is awaited, and shared memory holds NaN
// until it is written.
#undef _FORTIFY_SOURCE  // which forbids a jump to another stack

#include "cuda/gpu.h"

#include <ggml.h>
#include <ucontext.h>

#include <csetjmp>
#include <cstring>
#include <deque>
#include <mutex>

#include "cuda/kernels.cuh"

namespace adm::cuda {
namespace {

constexpr int warp_size = 32;
constexpr size_t stack_bytes = 64 << 10;
constexpr size_t copy_bytes = 16;

struct Copy {
    void* to;
    const void* from;  // null for zeros
};

struct Thread {
    enum State { ready, at_warp_barrier, at_block_barrier, done };

    State state;
    int meetings;                          // of its warp
    std::deque<std::vector<Copy>> copies;  // the last group is not yet committed
    std::jmp_buf resume;
    std::unique_ptr<std::byte[]> stack;
};

// What a thread brings to a meeting of its warp.
struct Offer {
    const void* row;
    float values[12];
};

std::deque<Thread> threads;
std::vector<uint4> shared;
Offer offers[2][warp_size];  // by turns, since a thread may be one meeting ahead of the next
std::jmp_buf scheduler;
const std::function<void()>* running;

Thread& self() { return threads[threadIdx.x]; }
int lane() { return threadIdx.x % warp_size; }

// Unlike swapcontext, this makes no system call.
void pause_as(Thread::State state) {
    self().state = state;
    if (_setjmp(self().resume) == 0) _longjmp(scheduler, 1);
}

void thread_main() {
    for (;;) {
        pause_as(Thread::done);
        (*running)();
    }
}

void add_thread() {
    threadIdx.x = threads.size();
    threads.emplace_back().stack.reset(new std::byte[stack_bytes]);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = self().stack.get(), .ss_size = stack_bytes};
    makecontext(&context, thread_main, 0);
    if (_setjmp(scheduler) == 0) setcontext(&context);
}

void resume(int thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler) == 0) _longjmp(self().resume, 1);
}

// To the block's next barrier. False if the warp has ended instead.
bool run_warp(int first) {
    for (;;) {
        int count[Thread::done + 1]{};
        for (int thread = first; thread < first + warp_size; ++thread) {
            if (threads[thread].state != Thread::done) resume(thread);
            ++count[threads[thread].state];
        }
        if (count[Thread::at_warp_barrier] == 0) return count[Thread::at_block_barrier] > 0;
        GGML_ASSERT(count[Thread::at_warp_barrier] == warp_size);
    }
}

void run_block(const Grid& grid, bool backward) {
    shared.assign(grid.shared_bytes / sizeof(uint4), {~0U, ~0U, ~0U, ~0U});
    for (int i = 0; i < grid.threads; ++i) {
        threads[i].state = Thread::ready;
        threads[i].meetings = 0;
        threads[i].copies.assign(1, {});
    }
    for (bool alive = true; alive;) {
        alive = false;
        for (int first = 0; first < grid.threads; first += warp_size)
            alive |= run_warp(backward ? grid.threads - warp_size - first : first);
    }
}

const Offer* meet(const Offer& offer) {
    Offer* all = offers[self().meetings++ % 2];
    all[lane()] = offer;
    pause_as(Thread::at_warp_barrier);
    return all;
}

void require_shared(const void* pointer) {
    GGML_ASSERT(pointer >= shared.data() && pointer < shared.data() + shared.size());
    GGML_ASSERT(reinterpret_cast<uintptr_t>(pointer) % copy_bytes == 0);
}

class Emulated final : public Gpu {
public:
    int multiprocessors() const override { return 6; }  // so that small layers go both ways

    std::function<void()> record(const std::vector<SideBySide>& groups) const override {
        return [=] {
            static std::mutex only_one;
            const std::scoped_lock lock(only_one);
            for (const SideBySide& group : groups) {
                for (const Launch& launch : group) enqueue(Queue{}, launch);
            }
        };
    }
};

}  // namespace

std::unique_ptr<Gpu> open_gpu(const std::string& kind, int /*number*/) {
    return kind == "cpu" ? std::make_unique<Emulated>() : nullptr;
}

std::string driver_trouble() { return ""; }

void run_grid(const Grid& grid, const std::function<void()>& kernel) {
    GGML_ASSERT(grid.threads <= 1024 && grid.blocks.y < 65536 && grid.blocks.z < 65536);
    while (std::ssize(threads) < grid.threads) add_thread();
    running = &kernel;
    blockDim.x = grid.threads;
    gridDim = grid.blocks;
    for (blockIdx.z = 0; blockIdx.z < grid.blocks.z; ++blockIdx.z) {
        for (blockIdx.y = 0; blockIdx.y < grid.blocks.y; ++blockIdx.y) {
            for (blockIdx.x = 0; blockIdx.x < grid.blocks.x; ++blockIdx.x)
                run_block(grid, blockIdx.x % 2 == 1);
        }
    }
}

void __syncthreads() { pause_as(Thread::at_block_barrier); }
std::byte* shared_memory() { return reinterpret_cast<std::byte*>(shared.data()); }

float2 unpack(uint32_t halves) {
    return {ggml_fp16_to_fp32(halves & 0xFFFF), ggml_fp16_to_fp32(halves >> 16)};
}

uint32_t pack(float low, float high) {
    return ggml_fp32_to_fp16(low) | uint32_t{ggml_fp32_to_fp16(high)} << 16;
}

float exchange(float value, int mask) { return meet({.values = {value}})[lane() ^ mask].values[0]; }

void copy_async(void* to, const void* from, bool present) {
    require_shared(to);
    GGML_ASSERT(reinterpret_cast<uintptr_t>(from) % copy_bytes == 0);
    std::memset(to, 0xFF, copy_bytes);
    self().copies.back().push_back({to, present ? from : nullptr});
}

void commit_copies() { self().copies.emplace_back(); }

void land_copies(size_t pending) {
    static constexpr uint4 zeros{};
    for (auto& groups = self().copies; groups.size() > pending + 1; groups.pop_front()) {
        for (const auto& [to, from] : groups.front())
            std::memcpy(to, from != nullptr ? from : &zeros, copy_bytes);
    }
}

void load_matrices(uint32_t (&m)[4], const void* row, bool transposed) {
    require_shared(row);
    const Offer* all = meet({row});
    for (int matrix = 0; matrix < 4; ++matrix) {
        const auto at = [&](int i, int j) -> uint32_t {
            if (transposed) std::swap(i, j);
            return static_cast<const Half*>(all[8 * matrix + i].row)[j];
        };
        m[matrix] = at(lane() / 4, lane() % 4 * 2) | at(lane() / 4, lane() % 4 * 2 + 1) << 16;
    }
}

void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    Offer offer;
    float* next = offer.values;
    // Four depths of the upper row, of the lower row, and of the column.
    for (const uint32_t halves : {a[0], a[2], a[1], a[3], b0, b1}) {
        const float2 pair = unpack(halves);
        *next++ = pair.x;
        *next++ = pair.y;
    }
    const Offer* all = meet(offer);
    for (int i = 0; i < 4; ++i) {
        const Offer* row = all + lane() / 4 * 4;
        const Offer* column = all + (lane() % 4 * 2 + i % 2) * 4;
        for (int k = 0; k < 16; ++k)
            c[i] += row[k / 4].values[i / 2 * 4 + k % 4] * column[k / 4].values[8 + k % 4];
    }
}

}  // namespace adm::cuda
