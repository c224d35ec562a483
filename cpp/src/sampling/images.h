// The arithmetic that samplers are written in.
#pragma once

#include <cstddef>
#include <vector>

namespace adm {

using Images = std::vector<float>;  // a batch, [image][channel][height][width]

// `a * x`, waiting to be added up. An empty x counts as zeros.
struct Term {
    double factor;
    const Images& images;
};

inline Term operator*(double factor, const Images& images) { return {factor, images}; }

// In double precision, rounded once. The first term gives the size.
template <typename... Terms>
Images sum(const Term& first, const Terms&... rest) {
    Images result(first.images.size());
    for (size_t i = 0; i < result.size(); ++i) {
        result[i] = static_cast<float>(((first.factor * first.images[i]) + ... +
                                        (rest.images.empty() ? 0 : rest.factor * rest.images[i])));
    }
    return result;
}

}  // namespace adm
