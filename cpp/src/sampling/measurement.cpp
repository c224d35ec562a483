#include "sampling/measurement.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "sampling/filling.h"

namespace adm {
namespace {

// One number for each image of a batch.
using Scalars = std::vector<double>;

Scalars dots(const Images& a, const Images& b, size_t images) {
    Scalars sums(images);
    const size_t size = a.size() / images;
    for (size_t image = 0; image < images; ++image) {
        for (size_t i = image * size; i < (image + 1) * size; ++i)
            sums[image] += static_cast<double>(a[i]) * b[i];
    }
    return sums;
}

// to += factors * from
void add(Images& to, const Scalars& factors, const Images& from) {
    const size_t size = to.size() / factors.size();
    for (size_t image = 0; image < factors.size(); ++image) {
        const auto factor = static_cast<float>(factors[image]);
        for (size_t i = image * size; i < (image + 1) * size; ++i) to[i] += factor * from[i];
    }
}

Scalars ratios(Scalars above, const Scalars& below, double sign = 1) {
    for (size_t i = 0; i < above.size(); ++i)
        above[i] = below[i] > 0 ? sign * above[i] / below[i] : 0;
    return above;
}

}  // namespace

Images Measurement::guess() const {
    Images spread = a->adjoint(y);
    Images holes = a->adjoint(Images(y.size(), 1));
    for (size_t i = 0; i < spread.size(); ++i) {
        if (holes[i] > 0) spread[i] /= holes[i];
        holes[i] = holes[i] > 0 ? 0 : 1;
    }
    return filled(std::move(spread), {a->canvas, holes.data()});
}

// Conjugate gradients on (A^T A + rho) (x - x0) = A^T (y - A x0). They settle first what is
// measured well, and each step of the sampler carries on from the one before, so a few are enough.
Images Measurement::reconciled(const Images& x0, double weight) const {
    constexpr int rounds = 16;
    Scalars rho = noise;
    for (double& value : rho) value *= weight * value;
    Images x = x0;
    Images residual = a->adjoint(sum(1 * y, -1 * a->apply(x0)));
    Images direction = residual;
    Scalars size = dots(residual, residual, rho.size());
    for (int round = 0; round < rounds; ++round) {
        Images curved = a->adjoint(a->apply(direction));
        add(curved, rho, direction);
        const Scalars curvature = dots(direction, curved, rho.size());
        add(x, ratios(size, curvature), direction);
        add(residual, ratios(size, curvature, -1), curved);
        const Scalars before = std::exchange(size, dots(residual, residual, rho.size()));
        curved = residual;
        add(curved, ratios(size, before), direction);
        direction = std::move(curved);
    }
    return x;
}

double Measurement::cost(const Images& x0, double weight) const {
    const Images x = reconciled(x0, weight);
    const Images missed = sum(1 * y, -1 * a->apply(x));
    const Images moved = sum(1 * x, -1 * x0);
    return dots(missed, missed, 1)[0] + weight * noise[0] * noise[0] * dots(moved, moved, 1)[0];
}

// Immerkaer 1996, with the median in place of the mean, which edges would raise.
double noise_in(const Planes& image) {
    const auto [batch, height, width, channels] = image.shape;
    const Index stride = divide_up(image.shape.pixels(), Index{1} << 20);
    const auto across = [](const float* at) { return at[-1] - 2 * at[0] + at[1]; };
    std::vector<float> responses;
    for (Index channel = 0; channel < channels; ++channel) {
        for (Index y = 1; y + 1 < height; y += stride) {
            for (Index x = 1; x + 1 < width; ++x) {
                const float* at = image.data + (channel * height + y) * width + x;
                if (std::abs(*at) == 1) continue;  // burnt out, so the noise was cut off
                responses.push_back(
                    std::abs(across(at - width) - 2 * across(at) + across(at + width)));
            }
        }
    }
    if (responses.empty()) return 0;
    const auto middle = responses.begin() + std::ssize(responses) / 2;
    std::ranges::nth_element(responses, middle);
    return *middle / (6 * 0.6745);
}

}  // namespace adm
