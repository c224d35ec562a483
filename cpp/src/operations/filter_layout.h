// The forms in which operations want a filter.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <ggml.h>

#include "base/shape.h"

namespace adm {

// A linear layer is a filter of size 1.
struct FilterShape {
    Index outputs;
    Index size;
    Index inputs;

    Index values() const { return outputs * size * size * inputs; }
};

// In the file, in ggml's order.
inline std::array<Index, 4> extent_of(FilterShape shape) {
    if (shape.size == 1) return {shape.inputs, shape.outputs, 1, 1};
    return {shape.inputs, shape.size, shape.size, shape.outputs};
}

// A filter as the file has it, or the one that carries a gradient back through that layer: inputs
// and outputs swapped, and the taps turned by 180 degrees.
enum class Direction : uint8_t { forward, backward };

// The file's is [outputs][taps][inputs]. ggml's convolutions take [outputs][inputs][taps].
enum class TapOrder : uint8_t { as_in_file, innermost };

// Quantised blocks run along the inputs and cannot be transposed, so going backward they become
// f16.
inline ggml_type directed_type(ggml_type stored, Direction direction) {
    return direction == Direction::backward && ggml_is_quantized(stored) ? GGML_TYPE_F16 : stored;
}

using Bytes = std::vector<std::byte>;

Bytes converted(Bytes data, ggml_type from, ggml_type to, Index count);
// `shape` is the file's. A value takes 2 or 4 bytes.
Bytes rearranged(Bytes filter, FilterShape shape, TapOrder from, TapOrder to, Direction direction);

}  // namespace adm
