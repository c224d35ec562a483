#include "sampling/degradations.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "base/workers.h"
#include "sampling/boxes.h"
#include "sampling/noise.h"

namespace adm {
namespace {

Index mirrored(Index place, Index length) {
    if (length == 1) return 0;
    place = std::abs(place) % (2 * length - 2);
    return std::min(place, 2 * length - 2 - place);
}

// One tap's share of a row: of `to` from `from`, or for the adjoint with the same pairs of pixels
// the other way round.
void add_row(float* __restrict to, const float* __restrict from, Index width, Blur::Tap tap,
             bool is_adjoint) {
    const Index first = std::clamp<Index>(-tap.right, 0, width);
    const Index end = std::clamp<Index>(width - tap.right, first, width);
    const Index shift_to = is_adjoint ? tap.right : 0;
    for (Index x = first; x < end; ++x)
        to[x + shift_to] += tap.weight * from[x + tap.right - shift_to];
    for (const Range edge : {Range{0, first}, Range{end, width - end}}) {
        for (Index x = edge.first; x < edge.end(); ++x) {
            const Index other = mirrored(x + tap.right, width);
            to[is_adjoint ? other : x] += tap.weight * from[is_adjoint ? x : other];
        }
    }
}

Shape widened(const Shape& shape, Index margin) {
    return {shape.batch, shape.height + 2 * margin, shape.width + 2 * margin, shape.channels};
}

Images padded(const Planes& cutting, const Box& box, const Shape& shape, float around = 0) {
    Images images(shape.size(), around);
    paste(cutting, box, shape, images.data());
    return images;
}

}  // namespace

// Calls visit(a measured value's index, that of a value of its group).
template <typename Visit>
void Averaging::for_each_pair(Visit visit) const {
    for (Index plane = 0; plane < canvas.batch * canvas.channels; ++plane) {
        const Index image = plane / canvas.channels;
        const Index own = measured.channels == 1 ? image : plane;
        for (Index y = 0; y < measured.height * factor_; ++y) {
            const Index row = y / factor_ * measured.width;
            Index member = (plane * canvas.height + y) * canvas.width;
            for (Index pixel = row; pixel < row + measured.width; ++pixel, member += factor_) {
                if (!holes_.empty() && is_hole(holes_[image * measured.pixels() + pixel])) continue;
                for (Index i = 0; i < factor_; ++i)
                    visit(own * measured.pixels() + pixel, member + i);
            }
        }
    }
}

double Averaging::redundancy() const {
    return static_cast<double>(factor_ * factor_ * canvas.channels) /
           static_cast<double>(measured.channels);
}

Images Averaging::apply(const Images& x) const {
    std::vector<double> means(measured.size());
    const double share = 1 / redundancy();
    for_each_pair([&](Index group, Index member) { means[group] += share * x[member]; });
    return {means.begin(), means.end()};
}

Images Averaging::adjoint(const Images& y) const {
    Images x(canvas.size(), 0);
    const double share = 1 / redundancy();
    for_each_pair(
        [&](Index group, Index member) { x[member] = static_cast<float>(share * y[group]); });
    return x;
}

Images Reduction::apply(const Images& x) const {
    const Images large = cut_out({canvas, x.data()}, picture(), canvas.batch);
    return across_.apply(down_.apply(large, picture().columns.count), 1);
}

Images Reduction::adjoint(const Images& y) const {
    const Images large = down_.adjoint(across_.adjoint(y, 1), picture().columns.count);
    return padded({picture().shape(canvas.batch, canvas.channels), large.data()}, picture(),
                  canvas);
}

Images Reduction::lifted(const Images& y) const {
    return adjoint(down_.solved(across_.solved(y, 1), measured.width));
}

Blur::Kernel Blur::kernel_of(const Planes& weights) {
    const Index height = weights.shape.height;
    const Index width = weights.shape.width;
    const std::span values(weights.data, height * width);
    const double total = std::accumulate(values.begin(), values.end(), 0.0);
    std::vector<double> rows(height);
    std::vector<double> columns(width);
    std::vector<Tap> taps;
    for (Index i = 0; i < height * width; ++i) {
        rows[i / width] += values[i] / total;
        columns[i % width] += values[i] / total;
        if (values[i] != 0)
            taps.push_back({height / 2 - i / width, width / 2 - i % width,
                            static_cast<float>(values[i] / total)});
    }
    // Many are a column times a row, which take far fewer taps.
    double difference = 0;
    for (Index i = 0; i < height * width; ++i)
        difference += std::abs(values[i] / total - rows[i / width] * columns[i % width]);
    if (difference > 1e-5 || std::ssize(taps) <= height + width) return {taps};
    Kernel both(2);
    for (Index y = 0; y < height; ++y)
        both[0].push_back({height / 2 - y, 0, static_cast<float>(rows[y])});
    for (Index x = 0; x < width; ++x)
        both[1].push_back({0, width / 2 - x, static_cast<float>(columns[x])});
    return both;
}

Blur::Kernel Blur::gaussian(double deviation) {
    const Index radius = std::llround(4 * deviation);
    const Index side = 2 * radius + 1;
    Images values;
    for (Index i = 0; i < side * side; ++i) {
        const Index row = i / side;
        const double distance = std::hypot(row - radius, i % side - radius) / deviation;
        values.push_back(static_cast<float>(std::exp(-distance * distance / 2)));
    }
    return kernel_of({{1, side, side}, values.data()});
}

Images Blur::filtered(const Images& in, const std::vector<Tap>& taps, bool is_adjoint) const {
    const Index height = measured.height;
    const Index width = measured.width;
    Images out(in.size(), 0);
    const bool is_brief = measured.size() * std::ssize(taps) < Index{1} << 20;
    Crew(is_brief ? 1 : threads_)
        .run(measured.batch * measured.channels, [&](Index plane, int /*thread*/) {
            for (Index y = 0; y < height; ++y) {
                for (const Tap& tap : taps) {
                    const Index own = (plane * height + y) * width;
                    const Index other = (plane * height + mirrored(y + tap.down, height)) * width;
                    add_row(&out[is_adjoint ? other : own], &in[is_adjoint ? own : other], width,
                            tap, is_adjoint);
                }
            }
        });
    return out;
}

Images Blur::apply(const Images& x) const {
    Images y = cut_out({canvas, x.data()}, box_of(measured), canvas.batch);
    for (const std::vector<Tap>& taps : kernel_) y = filtered(y, taps, false);
    return y;
}

// A column's filter and a row's commute.
Images Blur::adjoint(const Images& y) const {
    Images back = y;
    for (const std::vector<Tap>& taps : kernel_) back = filtered(back, taps, true);
    return padded({measured, back.data()}, box_of(measured), canvas);
}

Index Blur::reach() const {
    Index most = 0;
    for (const std::vector<Tap>& taps : kernel_) {
        for (const Tap& tap : taps)
            most = std::max({most, std::abs(tap.down), std::abs(tap.right)});
    }
    return most;
}

OpenBlur::OpenBlur(const Blur& mirrored, std::vector<bool> is_open)
    : LinearOperator(widened(mirrored.canvas, mirrored.reach()), mirrored.measured,
                     mirrored.reach()),
      mirrored_(mirrored),
      wide_(mirrored.on(widened(measured, margin))),
      is_open_(std::move(is_open)) {}

// Calls visit(a value's index around the picture, its index in the margin). Any padding lies
// between.
template <typename Visit>
void OpenBlur::for_each_outside(Visit visit) const {
    const Shape& wide = wide_.canvas;
    const auto [rows, columns] = picture();
    for (Index plane = 0; plane < wide.batch * wide.channels; ++plane) {
        for (Index y = 0; is_open_[plane / wide.channels] && y < wide.height; ++y) {
            const Index row = y < rows.end() ? y : y + canvas.height - wide.height;
            for (Index x = 0; x < wide.width; ++x) {
                if (y >= margin && y < rows.end() && x >= margin && x < columns.end()) continue;
                const Index column = x < columns.end() ? x : x + canvas.width - wide.width;
                visit((plane * wide.height + y) * wide.width + x,
                      (plane * canvas.height + row) * canvas.width + column);
            }
        }
    }
}

Images OpenBlur::apply(const Images& x) const {
    Images outside(wide_.canvas.size(), 0);
    for_each_outside([&](Index around, Index own) { outside[around] = x[own]; });
    outside = wide_.apply(outside);
    return sum(1 * mirrored_.apply(cut_out({canvas, x.data()}, inner(), canvas.batch)),
               1 * cut_out({wide_.canvas, outside.data()}, picture(), canvas.batch));
}

Images OpenBlur::adjoint(const Images& y) const {
    const Images outside = wide_.adjoint(padded({measured, y.data()}, picture(), wide_.canvas));
    Images x = padded({mirrored_.canvas, mirrored_.adjoint(y).data()}, inner(), canvas);
    for_each_outside([&](Index around, Index own) { x[own] = outside[around]; });
    return x;
}

// Free surroundings always fit better, even to white noise. They also leave less known of the
// edges, so they must do clearly better than that. The constants were chosen on photographs.
std::shared_ptr<const LinearOperator> as_edges_show(const Blur& mirrored, const Images& y) {
    constexpr double least_noise = 0.02;  // below it, they gain by any sharp detail near an edge
    constexpr double beyond_chance = 1.3;
    constexpr double gain_per_light = 0.25;
    Shape one = mirrored.measured;
    one.batch = 1;
    const auto closed = std::make_shared<Blur>(mirrored.on(one));
    const auto open = std::make_shared<OpenBlur>(*closed, std::vector{true});
    const auto surrounded = [&](const Images& picture, float outside) {
        return padded({one, picture.data()}, open->inner(), open->canvas, outside);
    };
    const auto gain = [&](const Images& picture) {
        constexpr double stiffness = 0.01;
        const double if_closed = Measurement{closed, picture, {1}}.cost(picture, stiffness);
        const double if_open =
            Measurement{open, picture, {1}}.cost(surrounded(picture, 0), stiffness);
        return if_closed / if_open - 1;
    };
    Images white(one.size());
    Noise(0).fill(white);
    const Images light = open->apply(surrounded(Images(one.size(), 0), 1));  // from outside
    const double needed = beyond_chance * gain(white) +
                          gain_per_light *
                              std::abs(std::accumulate(light.begin(), light.end(), 0.0)) /
                              static_cast<double>(one.size());
    std::vector<bool> is_open;
    for (Index i = 0; i < mirrored.measured.batch; ++i) {
        const Planes picture{one, &y[i * one.size()]};
        const double lacking = std::pow(least_noise, 2) - std::pow(noise_in(picture), 2);
        is_open.push_back(gain(sum(Term{1, picture.values()},
                                   std::sqrt(std::max(lacking, 0.0)) * white)) > needed);
    }
    if (std::ranges::count(is_open, true) == 0) return std::make_shared<Blur>(mirrored);
    return std::make_shared<OpenBlur>(mirrored, is_open);
}

}  // namespace adm
