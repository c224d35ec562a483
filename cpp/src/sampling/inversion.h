// From an image to the state from which a sampler's walk ends at that image.
#pragma once

#include "sampling/samplers.h"

namespace adm {

// `down` is that walk, with at least two levels above the clean one.
Images inverted(const Sampler& sampler, const Walk& down, const Images& image);
Index passes_to_invert(const Sampler& sampler, const Walk& down);

}  // namespace adm
