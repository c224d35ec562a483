#pragma once

#include <cmath>
#include <limits>
#include <span>

namespace adm {

#ifdef __x86_64__
template <typename Loop>
[[gnu::target("avx2"), gnu::flatten]] auto with_avx2(const Loop& loop) {
    return loop();
}
#endif

// Runs a loop with wider vectors than the build may assume. Nothing is fused, so the bits are the
// same on any CPU.
template <typename Loop>
auto vectorised(const Loop& loop) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return with_avx2(loop);
#endif
    return loop();
}

inline bool all_finite(std::span<const float> values) {
    return vectorised([=] {
        int bad = 0;  // an early exit would not be vectorised
        for (const float value : values)
            bad |= std::abs(value) <= std::numeric_limits<float>::max() ? 0 : 1;
        return bad == 0;
    });
}

}  // namespace adm
