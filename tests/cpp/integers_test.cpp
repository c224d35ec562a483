// Integer products on the inputs that could make them overflow, against sums in double precision.
#include <cmath>
#include <functional>
#include <iostream>
#include <vector>

#include "base/error.h"
#include "kernels/dispatch.h"
#include "kernels/panels.h"

namespace adm {
namespace wide {
extern const Primitives primitives;
}
namespace {

using Pattern = std::function<float(Index k)>;

std::vector<Pattern> patterns() {
    const auto noise = [](Index k) { return std::sin(static_cast<float>(k * k % 1009)); };
    std::vector<Pattern> all;
    for (const float size : {1.0F, -1.0F, 1e-42F, 1e-25F, 1e-14F, 3e18F, 1e30F}) {
        all.emplace_back([=](Index) { return size; });  // with itself, the largest sum there is
        all.emplace_back([=](Index k) { return size * noise(k); });
        all.emplace_back([=](Index k) { return k == 17 ? size : 0; });
        all.emplace_back([=](Index k) { return size * (k == 17 ? 1 : 1e-5F * noise(k)); });
    }
    all.emplace_back([](Index) { return 0.0F; });
    all.emplace_back([](Index k) { return k == 3 ? NAN : 0; });
    all.emplace_back([](Index k) { return k == 19 ? INFINITY : 1; });
    return all;
}

// Each pattern times each, the left side as a row and the right as a column.
int failures_of(const Primitives& simd, Index depth) {
    std::vector<float> values;
    for (const Pattern& pattern : patterns()) {
        for (Index k = 0; k < depth; ++k) values.push_back(pattern(k));
    }
    const Index count = std::ssize(values) / depth;
    const Index stride = round_up(count, simd.panel_width);
    const TokenPanels panels{&simd, count, depth, true};
    std::vector<float> columns(panels.floats());
    std::vector<float> rows(values.size());
    std::vector<float> steps(count);
    std::vector<float> products(count * stride);
    panels.pack_for_scores({values.data(), depth}, columns.data());
    simd.narrow({values.data(), depth}, count, depth, {rows.data(), depth, steps.data()});
    panels.scores({rows.data(), depth}, count, columns.data(), {products.data(), stride},
                  steps.data());

    const auto dot = [&](Index i, Index j) {
        double sum = 0;
        for (Index k = 0; k < depth; ++k)
            sum += double{values[i * depth + k]} * values[j * depth + k];
        return sum;
    };
    int failures = 0;
    for (Index i = 0; i < count; ++i) {
        for (Index j = 0; j < count; ++j) {
            const double expected = dot(i, j);
            const double ours = products[i * stride + j];
            // Each value is off by half a unit at most. Below 1e-33 it counts as zero.
            const auto length = [&](Index at) { return std::sqrt(dot(at, at)) + 1e-28; };
            const double bound = length(i) * length(j) * std::sqrt(depth) / row_length + 1e-37;
            if (std::isfinite(expected) && length(i) * length(j) > 1e37)
                continue;  // floats overflow
            if (std::isfinite(expected) ? std::abs(ours - expected) <= bound : !std::isfinite(ours))
                continue;
            std::cout << join("FAILED ", simd.name, " at depth ", depth, ", patterns ", i, " and ",
                              j, ": ", ours, ", not ", expected, "\n");
            ++failures;
        }
    }
    return failures;
}

}  // namespace
}  // namespace adm

int main() {
    std::vector<const adm::Primitives*> builds = adm::supported_primitives();
    builds.push_back(&adm::wide::primitives);
    int failures = 0;
    for (const adm::Primitives* simd : builds) {
        for (const adm::Index depth : {32, 96, 1024, 18432})
            failures += simd->has_integers ? adm::failures_of(*simd, depth) : 0;
    }
    return failures == 0 ? 0 : 1;
}
