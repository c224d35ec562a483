#include "sampling/windows.h"

#include <algorithm>
#include <numeric>

namespace adm {
namespace {

// As parts of a window's side.
constexpr Index overlap_parts = 8;
constexpr Index context_parts = 4;  // around a hole

std::vector<Range> spread(Index length, Index side) {
    const Index gaps = divide_up(length - side, side - side / overlap_parts);
    std::vector<Range> ranges{{0, side}};
    for (Index i = 1; i <= gaps; ++i) ranges.push_back({i * (length - side) / gaps, side});
    return ranges;
}

Range joined(Range a, Range b) {
    const Index first = std::min(a.first, b.first);
    return {first, std::max(a.end(), b.end()) - first};
}

Range with_context(Range hole, Index length, Index side) {
    const Index count = std::clamp(hole.count + 2 * (side / context_parts), side, length);
    return {std::clamp<Index>(hole.first - (count - hole.count) / 2, 0, length - count), count};
}

bool overlap(const Box& a, const Box& b) {
    const auto meet = [](Range p, Range q) { return p.first < q.end() && q.first < p.end(); };
    return meet(a.rows, b.rows) && meet(a.columns, b.columns);
}

bool sees_hole(const Planes& mask, Index top, Index left, const Shape& window) {
    const Index count = std::min(window.width, mask.shape.width - left);
    for (Index y = top; y < std::min(top + window.height, mask.shape.height); ++y) {
        if (std::ranges::any_of(std::span(mask.data + y * mask.shape.width + left, count), is_hole))
            return true;
    }
    return false;
}

// Boxes around the holes, merged until none touches another.
class Clusters {
public:
    struct Cluster {
        Box holes;
        Box box;  // with their context
    };

    Clusters(const Shape& canvas, const Shape& window) : canvas_(canvas), window_(window) {}

    void add(Box holes) {
        for (;;) {
            const Box box{with_context(holes.rows, canvas_.height, window_.height),
                          with_context(holes.columns, canvas_.width, window_.width)};
            // The holes come row by row, so the newest cluster is the likeliest.
            const auto met = std::find_if(all_.rbegin(), all_.rend(), [&](const Cluster& other) {
                return overlap(box, other.box);
            });
            if (met == all_.rend()) return all_.push_back({holes, box});
            holes = {joined(holes.rows, met->holes.rows),
                     joined(holes.columns, met->holes.columns)};
            all_.erase(std::next(met).base());
        }
    }

    const std::vector<Cluster>& all() const { return all_; }

private:
    Shape canvas_;
    Shape window_;
    std::vector<Cluster> all_;
};

// Calls visit(pixel of the window, pixel of the image, weight). It falls toward the window's edges,
// where the network sees least.
template <typename Visit>
void for_each_pixel(const Box& window, Index width, Visit visit) {
    const auto tent = [](Index i, Index count) {
        return static_cast<float>(std::min(2 * i + 1, 2 * (count - i) - 1));
    };
    const auto [rows, columns] = window;
    for (Index y = 0; y < rows.count; ++y) {
        for (Index x = 0; x < columns.count; ++x)
            visit(y * columns.count + x, (rows.first + y) * width + columns.first + x,
                  tent(y, rows.count) * tent(x, columns.count));
    }
}

}  // namespace

Region whole_canvas(const Shape& canvas, const Shape& window) {
    Region region{box_of(canvas)};
    for (const Range rows : spread(canvas.height, window.height)) {
        for (const Range columns : spread(canvas.width, window.width))
            region.windows.push_back({rows, columns});
    }
    return region;
}

std::vector<Region> around_holes(const Planes& mask, const Shape& canvas, const Shape& window) {
    Clusters clusters(canvas, window);
    for (Index y = 0; y < mask.shape.height; ++y) {
        const float* row = mask.data + y * mask.shape.width;
        const float* end = row + mask.shape.width;
        for (const float* first = std::find_if(row, end, is_hole); first != end;) {
            const float* last = std::find_if_not(first, end, is_hole);
            clusters.add({{y, 1}, {first - row, last - first}});
            first = std::find_if(last, end, is_hole);
        }
    }
    std::vector<Region> regions;
    for (const auto& cluster : clusters.all()) {
        const Box& box = cluster.box;
        regions.push_back({box, whole_canvas(box.shape(1, 1), window).windows});
        std::erase_if(regions.back().windows, [&](const Box& own) {
            return !sees_hole(mask, box.rows.first + own.rows.first,
                              box.columns.first + own.columns.first, window);
        });
    }
    return regions;
}

Images blended(const Planes& x, std::span<const Box> windows, Index most, Index channels,
               Scales scales, const WindowPass& pass) {
    if (windows.size() == 1 && windows[0].scaled(scales.in).pixels() == x.shape.pixels() &&
        x.shape.batch <= most) {
        std::vector<Index> images(x.shape.batch);
        std::iota(images.begin(), images.end(), 0);
        return pass(x, images, x.shape.batch);
    }
    const Shape shape{x.shape.batch, x.shape.height / scales.in * scales.out,
                      x.shape.width / scales.in * scales.out, channels};
    std::vector<float> totals(shape.pixels());
    for (const Box& window : windows)
        for_each_pixel(window.scaled(scales.out), shape.width,
                       [&](Index /*own*/, Index at, float weight) { totals[at] += weight; });
    const Index count = shape.batch * std::ssize(windows);
    const Shape batch =
        windows[0].scaled(scales.in).shape(windows_in_a_pass(count, most), x.shape.channels);
    Images result(shape.size(), 0);
    Images inputs(batch.size());
    std::vector<Index> images(batch.batch);
    for (Index first = 0; first < count; first += batch.batch) {
        const Index fresh = std::min(batch.batch, count - first);
        for (Index i = 0; i < batch.batch; ++i) {
            const Index item = std::min(first + i, count - 1);
            images[i] = item / std::ssize(windows);
            cut_out(x.from(images[i]), windows[item % windows.size()].scaled(scales.in), 1,
                    &inputs[i * batch.pixels() * batch.channels]);
        }
        const Images out = pass({batch, inputs.data()}, images, fresh);
        for (Index plane = 0; plane < fresh * channels; ++plane) {
            const Index i = plane / channels;
            const Box window = windows[(first + i) % windows.size()].scaled(scales.out);
            const float* from = &out[plane * window.pixels()];
            float* to = &result[(images[i] * channels + plane % channels) * shape.pixels()];
            for_each_pixel(window, shape.width, [&](Index own, Index at, float weight) {
                to[at] += weight / totals[at] * from[own];
            });
        }
    }
    return result;
}

}  // namespace adm
