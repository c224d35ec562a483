#pragma once

#include <functional>
#include <vector>

#include "cuda/launches.h"

namespace adm::cuda::emulated {

// Global memory that a launch may touch, as cuda/launches.h lays it out.
struct Buffer {
    enum Use : uint8_t { read, filled, partly_filled };

    std::byte* data;
    size_t bytes;
    Use use;
    std::function<void(std::byte*)> move;  // points the launch at another place
};

std::vector<Buffer> buffers_of(Launch& launch);

}  // namespace adm::cuda::emulated
