#include "sampling/degradation.h"

namespace adm {

Degradation::Degradation(const Shape& canvas, const Planes& measured, const Kind& kind)
    : groups_(canvas.size(), none),
      lifted_(canvas.size()),
      group_size_(kind.factor * kind.factor * (kind.greys ? canvas.channels : 1)) {
    const auto [batch, height, width, channels] = measured.shape;
    const Index averaged = kind.greys ? channels : 1;
    for (Index i = 0; i < canvas.size(); ++i) {
        const Index image = i / canvas.pixels() / canvas.channels;
        const Index channel = kind.greys ? 0 : i / canvas.pixels() % canvas.channels;
        const Index y = i / canvas.width % canvas.height / kind.factor;
        const Index x = i % canvas.width / kind.factor;
        if (y >= height || x >= width) continue;
        if (kind.mask.data != nullptr && kind.mask.from(image).data[y * width + x] > 0.5F) continue;
        groups_[i] = (image * canvas.channels + channel) * canvas.pixels() +
                     (y * canvas.width + x) * kind.factor;
        for (Index c = channel; c < channel + averaged; ++c)
            lifted_[i] += measured.from(image).data[(c * height + y) * width + x];
        lifted_[i] /= static_cast<float>(averaged);
    }
}

Images Degradation::project(const Images& x) const {
    std::vector<double> means(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
        if (groups_[i] != none) means[groups_[i]] += x[i] / static_cast<double>(group_size_);
    }
    Images projected(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
        if (groups_[i] != none) projected[i] = static_cast<float>(means[groups_[i]]);
    }
    return projected;
}

}  // namespace adm
