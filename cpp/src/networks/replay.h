#pragma once

#include <span>
#include <vector>

#include "file/program.h"
#include "operations/recording.h"

namespace adm {

// What stands for a program's inputs in a graph. Those that it does not declare are null.
struct Feeds {
    ggml_tensor* image = nullptr;  // planes
    ggml_tensor* time = nullptr;   // planes, of sinusoids()
    ggml_tensor* labels = nullptr;
};

// Makes the program's calls on `recording`, whose input is the image, and gives the result.
Image replay(const Program& program, Implementation& ops, Recording& recording, const Feeds& feeds);

// [timestep][cosines, sines]. It is computed on the host, where no back end can round it.
std::vector<float> sinusoids(const Program& program, std::span<const float> timesteps);

}  // namespace adm
