#include "sampling/spectrum.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/vectorised.h"

namespace adm {
namespace {

// Of the orthonormal DCT-II.
double cosine(size_t frequency, size_t position, size_t length) {
    const auto n = static_cast<double>(length);
    const double angle = std::numbers::pi * static_cast<double>(frequency * (2 * position + 1));
    return std::sqrt((frequency == 0 ? 1 : 2) / n) * std::cos(angle / (2 * n));
}

// Multiplies along the first axis, which becomes the last. So three of these restore the order.
void turn(const float* x, size_t size, std::span<const float> matrix, size_t length, float* out) {
    const size_t rest = size / length;
    std::fill_n(out, size, 0.0F);
    vectorised([=] {
        for (size_t row = 0; row < rest; ++row) {
            for (size_t given = 0; given < length; ++given) {
                const float value = x[given * rest + row];
                for (size_t made = 0; made < length; ++made)
                    out[row * length + made] += value * matrix[given * length + made];
            }
        }
    });
}

}  // namespace

Spectrum::Spectrum(const Shape& image, const FittedTable& table)
    : table_(table),
      lengths_{static_cast<size_t>(image.channels), static_cast<size_t>(image.height),
               static_cast<size_t>(image.width)} {
    for (size_t axis = 0; axis < lengths_.size(); ++axis) {
        const size_t n = lengths_.at(axis);
        there_.at(axis).resize(n * n);
        for (size_t i = 0; i < n * n; ++i) {
            const auto value =
                static_cast<float>(axis == 0 ? table.colours[i] : cosine(i / n, i % n, n));
            back_.at(axis).push_back(value);
            there_.at(axis)[i % n * n + i / n] = value;
        }
    }
    const auto [channels, height, width] = lengths_;
    for (size_t i = 0; i < channels * height * width; ++i) {
        const size_t down = i / width % height;
        const size_t across = i % width;
        const auto above = std::ranges::upper_bound(
            table.edges, static_cast<double>(down * down + across * across));
        bands_.push_back(i / (height * width) * (table.edges.size() + 1) +
                         (above - table.edges.begin()));
    }
}

Images Spectrum::through(Images x, bool is_back) const {
    Images turned(x.size());
    for (size_t axis = 0; axis < lengths_.size(); ++axis) {
        for (size_t first = 0; first < x.size(); first += bands_.size()) {
            turn(&x[first], bands_.size(), (is_back ? back_ : there_).at(axis), lengths_.at(axis),
                 &turned[first]);
        }
        std::swap(x, turned);
    }
    return x;
}

Images Spectrum::mixed(std::span<const Images> terms) const {
    const size_t stride = lengths_[0] * (table_.edges.size() + 1);
    const double* weights = &table_.weights[(terms.size() * (terms.size() - 1) / 2 - 1) * stride];
    Images total(terms[0].size(), 0);
    for (const Images& term : terms) {
        for (size_t first = 0; first < total.size(); first += bands_.size()) {
            for (size_t i = 0; i < bands_.size(); ++i)
                total[first + i] += static_cast<float>(weights[bands_[i]]) * term[first + i];
        }
        weights += stride;
    }
    return total;
}

}  // namespace adm
