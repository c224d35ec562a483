#include "weights/filter_layout.h"

#include <algorithm>
#include <cstring>

namespace adm {
namespace {

struct Axes {
    Index output;
    Index tap;
    Index input;
};

Axes strides(Axes size, TapOrder order) {
    const Index row = size.input * size.tap;
    return order == TapOrder::innermost ? Axes{row, 1, size.tap} : Axes{row, size.input, 1};
}

template <Index Width>
void scatter(Axes size, const std::byte* from, Axes from_stride, std::byte* to, Axes to_stride) {
    constexpr Index run = 32;  // outputs at a time, so that both sides stay in the cache
    for (Index first = 0; first < size.output; first += run) {
        for (Index input = 0; input < size.input; ++input) {
            for (Index tap = 0; tap < size.tap; ++tap) {
                for (Index output = first; output < std::min(first + run, size.output); ++output) {
                    const auto at = [&](Axes stride) {
                        return (output * stride.output + tap * stride.tap + input * stride.input) *
                               Width;
                    };
                    std::memcpy(to + at(to_stride), from + at(from_stride), Width);
                }
            }
        }
    }
}

}  // namespace

Bytes converted(Bytes data, ggml_type from, ggml_type to, Index count) {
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

Bytes rearranged(Bytes filter, FilterShape shape, TapOrder from, TapOrder to, Direction direction) {
    const Axes size{shape.outputs, shape.size * shape.size, shape.inputs};
    if (direction == Direction::forward && (size.tap == 1 || from == to)) return filter;
    const Index width = std::ssize(filter) / shape.values();
    Bytes result(filter.size());
    std::byte* first_tap = result.data();
    Axes stride = strides(size, to);
    if (direction == Direction::backward) {
        const Axes turned = strides({size.input, size.tap, size.output}, to);
        first_tap += (size.tap - 1) * turned.tap * width;
        stride = {turned.input, -turned.tap, turned.output};
    }
    (width == 4 ? scatter<4> : scatter<2>)(size, filter.data(), strides(size, from), first_tap,
                                           stride);
    return result;
}

}  // namespace adm
