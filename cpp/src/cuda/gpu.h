#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cuda/launches.h"

namespace adm::cuda {

// A device that runs our kernels.
class Gpu {
public:
    virtual ~Gpu() = default;

    virtual int multiprocessors() const = 0;
    // A function that runs these in order, and waits for the last.
    virtual std::function<void()> record(const std::vector<Launch>& launches) const = 0;
};

// Null if this build has no kernels for that device.
std::unique_ptr<Gpu> open_gpu(const std::string& kind, int number);

}  // namespace adm::cuda
