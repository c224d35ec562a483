#include "operations/backward_kernel.h"

#include <algorithm>
#include <cstring>

namespace adm {
namespace {

std::vector<std::byte> to_f16(const std::vector<std::byte>& blocks, ggml_type type, Index count) {
    std::vector<float> values(count);
    ggml_get_type_traits(type)->to_float(blocks.data(), values.data(), count);
    std::vector<std::byte> halves(count * sizeof(ggml_fp16_t));
    ggml_fp32_to_fp16_row(values.data(), reinterpret_cast<ggml_fp16_t*>(halves.data()), count);
    return halves;
}

template <Index Bytes>
void transpose(const std::byte* from, Index outputs, Index taps, Index inputs, std::byte* to) {
    constexpr Index run = 32;  // outputs at a time, so that both sides stay in the cache
    for (Index first = 0; first < outputs; first += run) {
        for (Index tap = 0; tap < taps; ++tap) {
            for (Index input = 0; input < inputs; ++input) {
                for (Index output = first; output < std::min(first + run, outputs); ++output) {
                    std::memcpy(to + ((input * taps + taps - 1 - tap) * outputs + output) * Bytes,
                                from + ((output * taps + tap) * inputs + input) * Bytes, Bytes);
                }
            }
        }
    }
}

}  // namespace

std::vector<std::byte> read_backward_kernel(const GgufFile& file, const StoredTensor& stored) {
    const auto [inputs, second, third, fourth] = stored.extent;
    const Index taps = third * third;  // a linear layer is [outputs][inputs]
    const Index outputs = taps == 1 ? second : fourth;
    std::vector<std::byte> forward = file.read(stored, 0, stored.bytes);
    if (ggml_is_quantized(stored.type))
        forward = to_f16(forward, stored.type, outputs * taps * inputs);
    std::vector<std::byte> backward(forward.size());
    (stored.type == GGML_TYPE_F32 ? transpose<4> : transpose<2>)(forward.data(), outputs, taps,
                                                                 inputs, backward.data());
    return backward;
}

}  // namespace adm
