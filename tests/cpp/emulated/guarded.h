#pragma once

#include "cuda/gpu.h"

namespace adm::cuda::emulated {

// Fails if one of these launches writes what it, or another of them, also reads or writes.
void require_apart(SideBySide group);

// Runs a launch on copies of its buffers, each of which lies between poison and a page that ends
// the process. Its results start as poison, and none may be left in them.
void run_guarded(Launch launch);

}  // namespace adm::cuda::emulated
