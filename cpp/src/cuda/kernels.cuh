// Each of these puts one kernel on a queue.
#pragma once

#include "cuda/launches.h"
#include "cuda/platform.cuh"

namespace adm::cuda {

void enqueue(const Queue& queue, const Convolution& arguments);
void enqueue(const Queue& queue, const Join& arguments);
void enqueue(const Queue& queue, const Resample& arguments);
void enqueue(const Queue& queue, const FromPlanes& arguments);
void enqueue(const Queue& queue, const ToPlanes& arguments);
void enqueue(const Queue& queue, const NormTerms& arguments);
void enqueue(const Queue& queue, const NormSums& arguments);
void enqueue(const Queue& queue, const NormMeans& arguments);
void enqueue(const Queue& queue, const NormBackward& arguments);
void enqueue(const Queue& queue, const Attention& arguments);
void enqueue(const Queue& queue, const AttentionStatistics& arguments);
void enqueue(const Queue& queue, const AttentionBackward& arguments);

inline void enqueue(const Queue& queue, const Launch& launch) {
    std::visit([&](const auto& arguments) { enqueue(queue, arguments); }, launch);
}

}  // namespace adm::cuda
