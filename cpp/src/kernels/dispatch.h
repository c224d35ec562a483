#pragma once

#include <vector>

#include "kernels/primitives.h"

namespace adm {

// The builds of the vector code that this CPU can run, the fastest first. Never empty.
std::vector<const Primitives*> supported_primitives();

}  // namespace adm
