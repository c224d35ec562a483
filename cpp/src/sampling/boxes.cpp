#include "sampling/boxes.h"

#include <algorithm>

namespace adm {

void cut_out(const Planes& images, const Box& box, Index count, float* to) {
    const auto [batch, height, width, channels] = images.shape;
    const Index within = std::min(box.columns.end(), width) - box.columns.first;
    for (Index plane = 0; plane < count * channels; ++plane) {
        const float* own = images.from(plane / channels).data + plane % channels * height * width;
        for (Index y = box.rows.first; y < box.rows.end(); ++y) {
            const float* row = own + std::min(y, height - 1) * width;
            to = std::copy_n(row + box.columns.first, within, to);
            to = std::fill_n(to, box.columns.count - within, row[width - 1]);
        }
    }
}

Images cut_out(const Planes& images, const Box& box, Index count) {
    Images cutting(count * images.shape.channels * box.pixels());
    cut_out(images, box, count, cutting.data());
    return cutting;
}

Images beside(const Planes& x, const Planes& more) {
    const Index pixels = x.shape.pixels();
    Images joined(x.shape.batch * (x.shape.channels + more.shape.channels) * pixels);
    float* to = joined.data();
    for (Index image = 0; image < x.shape.batch; ++image) {
        for (const Planes& part : {x, more})
            to = std::copy_n(part.from(image).data, part.shape.channels * pixels, to);
    }
    return joined;
}

void paste(const Planes& cutting, const Box& box, const Shape& shape, float* images) {
    const Index within = std::min(box.columns.end(), shape.width) - box.columns.first;
    for (Index plane = 0; plane < cutting.shape.batch * shape.channels; ++plane) {
        for (Index y = box.rows.first; y < std::min(box.rows.end(), shape.height); ++y) {
            std::copy_n(
                cutting.data + (plane * box.rows.count + y - box.rows.first) * box.columns.count,
                within, images + (plane * shape.height + y) * shape.width + box.columns.first);
        }
    }
}

}  // namespace adm
