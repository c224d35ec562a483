#pragma once

#include <cstdint>
#include <span>

namespace adm {

using Index = int64_t;

struct Range {
    Index first;
    Index count;

    Index end() const { return first + count; }
};

// The extent of a batch of images. It says nothing of their order in memory.
struct Shape {
    Index batch = 1;
    Index height = 1;
    Index width = 1;
    Index channels = 1;

    Index pixels() const { return height * width; }  // of one image
    Index size() const { return batch * height * width * channels; }
    bool operator==(const Shape&) const = default;
};

// Images in host memory, [batch][channels][height][width].
struct Planes {
    Shape shape;
    const float* data = nullptr;

    std::span<const float> values() const {
        return {data, data != nullptr ? static_cast<size_t>(shape.size()) : 0};
    }
    // The images from `first` on. A batch of one serves for any.
    Planes from(Index first) const {
        if (shape.batch == 1 || data == nullptr) return *this;
        return {{shape.batch - first, shape.height, shape.width, shape.channels},
                data + first * shape.pixels() * shape.channels};
    }
};

constexpr Index divide_up(Index value, Index unit) { return (value + unit - 1) / unit; }
constexpr Index round_up(Index value, Index unit) { return divide_up(value, unit) * unit; }

}  // namespace adm
