#pragma once

#include <vector>

#include "file/gguf_file.h"

namespace adm {

// Quantised blocks run along the inputs, so they cannot be transposed and become f16.
inline ggml_type backward_type(ggml_type type) {
    return ggml_is_quantized(type) ? GGML_TYPE_F16 : type;
}

// A stored kernel [outputs][taps][inputs] as [inputs][taps, reversed][outputs], in backward_type.
std::vector<std::byte> read_backward_kernel(const GgufFile& file, const StoredTensor& stored);

}  // namespace adm
