#include "sampling/resizing.h"

#include <algorithm>
#include <cmath>

namespace adm {
namespace {

using Taps = std::vector<std::pair<Index, float>>;

constexpr Index shared_reach = 3;  // a reduced pixel shares old ones with so many on each side

// Pixel centres are aligned, not corners.
Taps taps_of(Index pixel, Index from, Index to, Filter filter) {
    const float ratio = static_cast<float>(from) / static_cast<float>(to);
    const float centre = ratio * (static_cast<float>(pixel) + 0.5F) - 0.5F;
    if (filter == Filter::bilinear) {
        const Index first = std::min(static_cast<Index>(std::max(centre, 0.0F)), from - 1);
        const float share = std::max(centre, 0.0F) - static_cast<float>(first);
        return {{first, 1 - share}, {std::min(first + 1, from - 1), share}};
    }
    Taps taps;  // Keys 1981, with an a of -1/2. Those outside the picture are left out.
    float total = 0;
    const float stretch = std::max(ratio, 1.0F);
    const auto first = static_cast<Index>(std::floor(centre - 2 * stretch)) + 1;
    const auto last = static_cast<Index>(std::floor(centre + 2 * stretch));
    for (Index i = std::max<Index>(first, 0); i <= std::min(last, from - 1); ++i) {
        const float d = std::abs(static_cast<float>(i) - centre) / stretch;
        taps.emplace_back(i,
                          d < 1 ? (1.5F * d - 2.5F) * d * d + 1 : ((2.5F - d / 2) * d - 4) * d + 2);
        total += taps.back().second;
    }
    for (auto& tap : taps) tap.second /= total;
    return taps;
}

double dot(const Taps& a, const Taps& b) {
    double total = 0;
    for (const auto& [source, weight] : a) {
        const Index place = source - b[0].first;
        if (place >= 0 && place < std::ssize(b)) total += double{weight} * b[place].second;
    }
    return total;
}

// Cholesky's factor of the taps' products with one another, [row][distance left of the diagonal].
std::vector<std::array<double, shared_reach + 1>> factor_of(const std::vector<Taps>& taps) {
    std::vector<std::array<double, shared_reach + 1>> rows(taps.size());
    for (Index i = 0; i < std::ssize(taps); ++i) {
        const Index first = std::max<Index>(i - shared_reach, 0);
        for (Index j = first; j <= i; ++j) {
            double rest = dot(taps[i], taps[j]);
            for (Index k = first; k < j; ++k) rest -= rows[i].at(i - k) * rows[j].at(j - k);
            rows[i].at(i - j) = i == j ? std::sqrt(rest) : rest / rows[j][0];
        }
    }
    return rows;
}

}  // namespace

Resizing::Resizing(Index from, Index to, Filter filter) : from_(from) {
    for (Index pixel = 0; pixel < to; ++pixel) taps_.push_back(taps_of(pixel, from, to, filter));
}

Resizing Resizing::reduction(Index to, Index factor) {
    Resizing made(factor * to, to, Filter::bicubic);
    for (Index pixel = 0; pixel < to; ++pixel) {
        for (auto& [source, weight] : made.taps_[pixel])
            weight = (weight + (source / factor == pixel ? 1 / static_cast<float>(factor) : 0)) / 2;
    }
    return made;
}

template <bool IsAdjoint>
Images Resizing::filtered(std::span<const float> values, Index inner) const {
    const Index to = std::ssize(taps_);
    const Index lines = std::ssize(values) / (IsAdjoint ? to : from_) / inner;
    Images result(lines * (IsAdjoint ? from_ : to) * inner, 0);
    for (Index pixel = 0; pixel < lines * to; ++pixel) {
        const Index line = pixel / to;
        for (const auto& [source, weight] : taps_[pixel % to]) {
            const Index old = line * from_ + source;
            for (Index i = 0; i < inner; ++i)
                result[(IsAdjoint ? old : pixel) * inner + i] +=
                    weight * values[(IsAdjoint ? pixel : old) * inner + i];
        }
    }
    return result;
}

Images Resizing::apply(std::span<const float> values, Index inner) const {
    return filtered<false>(values, inner);
}

Images Resizing::adjoint(std::span<const float> values, Index inner) const {
    return filtered<true>(values, inner);
}

Images Resizing::solved(Images values, Index inner) const {
    const auto rows = factor_of(taps_);
    const Index length = std::ssize(rows);
    for (Index line = 0; line < std::ssize(values); line += length * inner) {
        // Down through the factor, and back up through its transpose.
        for (const Index way : {1, -1}) {
            for (Index done = 0; done < length; ++done) {
                const Index pixel = way > 0 ? done : length - 1 - done;
                for (Index at = line + pixel * inner; at < line + (pixel + 1) * inner; ++at) {
                    double rest = values[at];
                    for (Index d = 1; d <= std::min(done, shared_reach); ++d)
                        rest -=
                            rows[way > 0 ? pixel : pixel + d].at(d) * values[at - way * d * inner];
                    values[at] = static_cast<float>(rest / rows[pixel][0]);
                }
            }
        }
    }
    return values;
}

Images enlarged(const Planes& small, Index height, Index width, Filter filter) {
    const Images wide = Resizing(small.shape.width, width, filter).apply(small.values(), 1);
    Images large = Resizing(small.shape.height, height, filter).apply(wide, width);
    if (filter == Filter::bicubic) {  // which overshoots, where Pillow's bytes cannot
        for (float& value : large) value = std::clamp(value, -1.0F, 1.0F);
    }
    return large;
}

}  // namespace adm
