// Images as the weights of cosines in each of a few colours.
#pragma once

#include "file/config.h"
#include "sampling/images.h"

namespace adm {

class Spectrum {
public:
    Spectrum(const Shape& image, const FittedTable& table);

    // Each takes a batch, and undoes the other.
    Images of(Images x) const { return through(std::move(x), false); }
    Images image_of(Images spectrum) const { return through(std::move(spectrum), true); }

    // The sum of the terms, where the table's row weighs each band of each.
    Images mixed(std::span<const Images> terms) const;

private:
    Images through(Images x, bool is_back) const;

    const FittedTable& table_;
    std::array<size_t, 3> lengths_;            // channels, height, width
    std::array<std::vector<float>, 3> there_;  // for each, [given][made]
    std::array<std::vector<float>, 3> back_;
    std::vector<uint32_t> bands_;  // of each value of one image
};

}  // namespace adm
