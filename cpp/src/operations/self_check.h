#pragma once

#include "operations/backend.h"

namespace adm {

// Runs a small case of each of our CUDA kernels, and fails if one differs from the CPU's.
void check_against_cpu(const Backend& gpu);

}  // namespace adm
