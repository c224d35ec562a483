// The forms in which operations want a filter, made once at loading.
#pragma once

#include <cstdint>
#include <vector>

#include "file/gguf_file.h"

namespace adm {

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

// `type` is f32, f16 or bf16.
std::vector<std::byte> read_filter(const GgufFile& file, const StoredTensor& stored, ggml_type type,
                                   Direction direction, TapOrder order);

}  // namespace adm
