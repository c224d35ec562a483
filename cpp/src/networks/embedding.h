// What a network is told of the timestep and the class.
#pragma once

#include <span>
#include <vector>

#include "file/config.h"
#include "operations/implementation.h"

namespace adm {

// [timestep][cosines, sines]. It is computed on the host, where no back end can round it.
std::vector<float> sinusoids(const UnetConfig& config, std::span<const float> timesteps);

// `labels` is null for a network without classes.
Image embed(Implementation& ops, const UnetConfig& config, Image sinusoid, ggml_tensor* labels);

}  // namespace adm
