#pragma once

#include <cstdint>
#include <future>
#include <optional>
#include <random>
#include <span>

#include "base/shape.h"
#include "sampling/images.h"

namespace adm {

// The normal numbers that PyTorch's CPU generator gives after torch.manual_seed(seed).
class Noise {
public:
    // PyTorch, too, seeds its Mersenne Twister with the low 32 bits alone.
    explicit Noise(uint64_t seed) : engine_(static_cast<uint32_t>(seed)) {}

    // One call of torch.randn. Two calls do not equal one of their joint size.
    void fill(std::span<float> values);

private:
    float uniform_float();
    double uniform_double();
    double normal_double();

    std::mt19937 engine_;
    std::optional<double> spare_normal_;
};

// A batch's draws. Image i has a generator of its own, from seed + i, so the batch does not change
// it.
class Draws {
public:
    // With `ahead`, each draw starts the next, which is then made while a GPU works.
    Draws(uint64_t seed, const Shape& shape, int threads, bool ahead);

    Images next();

private:
    Images draw();

    std::vector<Noise> generators_;
    Index size_;  // of one image
    int threads_;
    bool ahead_;
    std::future<Images> coming_;  // last, so that it ends before the generators do
};

// The class of the image with this seed, when none is asked for. It draws nothing from the noise.
int32_t label_of_seed(uint64_t seed, int64_t class_count, int64_t null_class);

}  // namespace adm
