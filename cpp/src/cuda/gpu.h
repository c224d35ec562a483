#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cuda/launches.h"

namespace adm::cuda {

// Launches that may run at the same time, or in any order.
using SideBySide = std::vector<Launch>;

// A device that runs our kernels.
class Gpu {
public:
    virtual ~Gpu() = default;

    virtual int multiprocessors() const = 0;
    // A function that runs these groups in order, and waits for the last.
    virtual std::function<void()> record(const std::vector<SideBySide>& groups) const = 0;
};

// Null for a kind of device that this build has no kernels for. For one of their kind that cannot
// run them, it fails with the cause.
std::unique_ptr<Gpu> open_gpu(const std::string& kind, int number);

// Why CUDA finds no device, if it is the driver's fault; otherwise empty.
std::string driver_trouble();

}  // namespace adm::cuda
