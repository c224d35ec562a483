#include "sampling/degradation.h"

namespace adm {

Degradation Degradation::masking(const Shape& canvas, const Planes& image, const float* mask) {
    Degradation kept(canvas, image, 1, [](Place at) { return at; });
    for (int32_t& group : kept.groups_) {
        if (group != unobserved && mask[group % image.shape.pixels()] > 0.5F) group = unobserved;
    }
    return kept;
}

Degradation Degradation::downscaling(const Shape& canvas, const Planes& image, Index factor) {
    return {canvas, image, factor * factor,
            [=](Place at) { return Place{at.channel, at.y / factor, at.x / factor}; }};
}

Degradation Degradation::greying(const Shape& canvas, const Planes& image) {
    const auto [batch, height, width, channels] = image.shape;
    std::vector<float> grey(image.shape.pixels());
    for (Index i = 0; i < channels * std::ssize(grey); ++i) grey[i % grey.size()] += image.data[i];
    for (float& sum : grey) sum /= static_cast<float>(channels);
    return {canvas, {{1, height, width, 1}, grey.data()}, canvas.channels, [](Place at) {
                return Place{0, at.y, at.x};
            }};
}

Degradation::Degradation(const Shape& canvas, const Planes& image, Index group_size,
                         const std::function<Place(Place)>& place_of)
    : measured_(image.data, image.data + image.shape.pixels() * image.shape.channels),
      group_size_(group_size) {
    const Shape& shape = image.shape;
    for (Index i = 0; i < canvas.pixels() * canvas.channels; ++i) {
        const auto [channel, y, x] =
            place_of({i / canvas.pixels(), i / canvas.width % canvas.height, i % canvas.width});
        const bool inside = y < shape.height && x < shape.width;
        groups_.push_back(inside
                              ? static_cast<int32_t>((channel * shape.height + y) * shape.width + x)
                              : unobserved);
    }
}

std::vector<double> Degradation::apply(std::span<const float> x) const {
    std::vector<double> means(measured_.size());
    for (size_t i = 0; i < x.size(); ++i) {
        if (groups_[i] != unobserved) means[groups_[i]] += x[i] / static_cast<double>(group_size_);
    }
    return means;
}

}  // namespace adm
