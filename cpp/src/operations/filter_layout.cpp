#include "operations/filter_layout.h"

#include <algorithm>
#include <cstring>

namespace adm {
namespace {

struct Axes {
    Index output;
    Index tap;
    Index input;
};

std::vector<std::byte> converted(std::vector<std::byte> data, ggml_type from, ggml_type to,
                                 Index count) {
    if (from == to) return data;
    std::vector<float> values(count);
    if (from == GGML_TYPE_F32) {
        std::memcpy(values.data(), data.data(), data.size());
    } else {
        ggml_get_type_traits(from)->to_float(data.data(), values.data(), count);
    }
    data.resize(ggml_row_size(to, count));
    ggml_quantize_chunk(to, values.data(), data.data(), 0, 1, count, nullptr);
    return data;
}

template <Index Bytes>
void scatter(const std::byte* from, Axes size, std::byte* to, Axes stride) {
    constexpr Index run = 32;  // outputs at a time, so that both sides stay in the cache
    for (Index first = 0; first < size.output; first += run) {
        for (Index input = 0; input < size.input; ++input) {
            for (Index tap = 0; tap < size.tap; ++tap) {
                for (Index output = first; output < std::min(first + run, size.output); ++output) {
                    std::memcpy(
                        to + (output * stride.output + tap * stride.tap + input * stride.input) *
                                 Bytes,
                        from + ((output * size.tap + tap) * size.input + input) * Bytes, Bytes);
                }
            }
        }
    }
}

}  // namespace

std::vector<std::byte> read_filter(const GgufFile& file, const StoredTensor& stored, ggml_type type,
                                   Direction direction, TapOrder order) {
    const auto [inputs, second, third, fourth] = stored.extent;
    const Index taps = third * third;  // a linear layer is [outputs][inputs]
    const Axes size{taps == 1 ? second : fourth, taps, inputs};
    const Index count = size.output * taps * inputs;
    const ggml_type kept = directed_type(stored.type, direction);
    std::vector<std::byte> from =
        converted(converted(file.read(stored), stored.type, kept, count), kept, type, count);

    const bool backward = direction == Direction::backward;
    if (!backward && (taps == 1 || order == TapOrder::as_in_file)) return from;
    const Index depth = backward ? size.output : size.input;
    Axes stride =
        order == TapOrder::innermost ? Axes{depth * taps, 1, taps} : Axes{depth * taps, depth, 1};
    std::vector<std::byte> to(from.size());
    std::byte* first_tap = to.data();
    if (backward) {
        first_tap += (taps - 1) * stride.tap * static_cast<Index>(ggml_type_size(type));
        stride = {stride.input, -stride.tap, stride.output};
    }
    (type == GGML_TYPE_F32 ? scatter<4> : scatter<2>)(from.data(), size, first_tap, stride);
    return to;
}

}  // namespace adm
