// Large arrays of floats that come and go at every step of a run.
#pragma once

#include <cstddef>
#include <vector>

namespace adm {

// The system would take a freed block back, and then charge for each of its pages again. So a few
// blocks are kept, until a model is freed.
void* take_block(size_t bytes);
void give_back_block(void* block);
void release_spare_blocks();

template <typename Value>
struct Recycling {
    using value_type = Value;

    Recycling() = default;
    template <typename Other>
    explicit Recycling(const Recycling<Other>& /*other*/) {}

    Value* allocate(size_t count) { return static_cast<Value*>(take_block(count * sizeof(Value))); }
    void deallocate(Value* values, size_t /*count*/) { give_back_block(values); }
    void construct(Value* /*place*/) {}
    bool operator==(const Recycling&) const = default;
};

// Floats(n) leaves its values unset; Floats(n, 0) has zeros.
using Floats = std::vector<float, Recycling<float>>;

}  // namespace adm
