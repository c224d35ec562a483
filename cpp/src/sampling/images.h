// The arithmetic that samplers are written in.
#pragma once

#include <array>
#include <span>

#include "base/floats.h"

namespace adm {

using Images = Floats;  // a batch, [image][channel][height][width]

inline bool is_hole(float mask) { return mask > 0.5F; }

// `a * x`, waiting to be added up. An empty x counts as zeros.
struct Term {
    double factor;
    std::span<const float> values;
};

inline Term operator*(double factor, const Images& images) { return {factor, images}; }

// In double precision, rounded once. It takes one to five terms.
void add_up(std::span<const Term> terms, std::span<float> result);

// The first term gives the size.
template <typename... Terms>
Images sum(const Term& first, const Terms&... rest) {
    Images result(first.values.size());
    add_up(std::array{first, rest...}, result);
    return result;
}

}  // namespace adm
