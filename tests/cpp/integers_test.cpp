// Integer products on the inputs that could make them overflow, against sums in double precision.
#include <bit>
#include <cmath>
#include <functional>
#include <iostream>
#include <vector>

#include "base/error.h"
#include "kernels/dispatch.h"
#include "kernels/packed_weights.h"
#include "kernels/panels.h"

namespace adm {
namespace wide {
extern const Primitives paired_primitives;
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
    all.emplace_back([](Index k) { return k == 16 ? 1 : 0; });  // a paired product adds it to 17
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
    std::vector<RowScale> scales(count);
    std::vector<float> products(count * stride);
    panels.pack_for_scores({values.data(), depth}, columns.data());
    simd.narrow({values.data(), depth}, count, depth, {rows.data(), depth, scales.data()});
    panels.scores({rows.data(), depth}, count, columns.data(), {products.data(), stride},
                  scales.data());

    const auto dot = [&](Index i, Index j) {
        double sum = 0;
        for (Index k = 0; k < depth; ++k)
            sum += double{values[i * depth + k]} * values[j * depth + k];
        return sum;
    };
    int failures = 0;
    for (Index i = 0; i < count; ++i) {
        RowScale alone{};
        simd.narrow({&values[i * depth], depth}, 1, depth, {rows.data(), depth, &alone});
        if (std::isfinite(alone.step) && alone.step != scales[i].step) {
            std::cout << join("FAILED ", simd.name, ": pattern ", i, " has another step alone\n");
            ++failures;
        }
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

// A filter's transform runs on integers, so no step of it may overflow. Each column has one filter
// of -1, 0 and 1 in one input, and the floats' transform is the reference.
int failures_of_filters(const Primitives& simd) {
    constexpr Index filters = 19683;  // 3^9
    const Index width = simd.panel_width;
    const Index stride = block_depth * width;
    PackedWeights weights({&simd, 1, true}, WeightType::f32, filters, 9, block_depth,
                          winograd_points);
    std::vector<std::byte> memory(weights.bytes());
    weights.place(memory.data());
    std::vector<float> floats(winograd_points * stride);
    std::vector<float> words(winograd_points * stride);
    int failures = 0;
    for (Index panel = 0; panel < weights.panels(); ++panel) {
        std::vector<float> rows(width * 9 * block_depth);
        for (Index column = 0; column < width; ++column) {
            for (Index tap = 0, digits = panel * width + column; tap < 9; ++tap, digits /= 3)
                rows[(column * 9 + tap) * block_depth] = static_cast<float>(digits % 3 - 1);
        }
        weights.pack(panel, reinterpret_cast<const std::byte*>(rows.data()),
                     9 * block_depth * sizeof(float));
        const ColumnScales scales = weights.scales(panel);
        const std::byte* blocks = weights.first_tap(panel, 0);
        simd.winograd_weights(WeightType::f32, blocks, weights.block_bytes(), 0, width, nullptr,
                              {floats.data(), stride});
        simd.winograd_weights(WeightType::f32, blocks, weights.block_bytes(), 0, width, scales,
                              {words.data(), stride});
        for (Index i = 0; i < winograd_points * width; ++i) {
            const Index at = i / width * stride + i % width;
            const auto integer = static_cast<int16_t>(std::bit_cast<uint32_t>(words[at]));
            if (std::abs(static_cast<float>(integer) - floats[at] * scales[i % width]) > 6)
                ++failures;
        }
    }
    if (failures > 0)
        std::cout << join("FAILED ", simd.name, ": ", failures, " points of filters\n");
    return failures;
}

}  // namespace
}  // namespace adm

int main() {
    std::vector<const adm::Primitives*> builds = adm::supported_primitives();
    builds.push_back(&adm::wide::paired_primitives);
    int failures = 0;
    for (const adm::Primitives* simd : builds) {
        if (!simd->has_integers) continue;
        for (const adm::Index depth : {32, 96, 1024, 18432})
            failures += adm::failures_of(*simd, depth);
        failures += adm::failures_of_filters(*simd);
    }
    return failures == 0 ? 0 : 1;
}
