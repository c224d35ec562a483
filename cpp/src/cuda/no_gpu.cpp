// Stands in for gpu.cu in a build without CUDA.
#include "cuda/gpu.h"

namespace adm::cuda {

std::unique_ptr<Gpu> open_gpu(const std::string& /*kind*/, int /*number*/) { return nullptr; }

std::string driver_trouble() { return ""; }

}  // namespace adm::cuda
