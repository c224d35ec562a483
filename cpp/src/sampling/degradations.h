// The linear operators of the tasks.
#pragma once

#include "sampling/measurement.h"

namespace adm {

// Means of disjoint groups of equal size, which masking, downscaling and greying all take.
class Averaging final : public LinearOperator {
public:
    // A group is a block of this side, and all channels if just one is measured. `holes` is empty,
    // or has a value for each measured pixel, which is over 0.5 where there is none after all.
    Averaging(const Shape& from, const Shape& to, Index factor, Images holes = {})
        : LinearOperator(from, to), factor_(factor), holes_(std::move(holes)) {}

    Images apply(const Images& x) const override;
    Images adjoint(const Images& y) const override;
    double redundancy() const override;

private:
    template <typename Visit>
    void for_each_pair(Visit visit) const;

    Index factor_;
    Images holes_;
};

// Convolution of each channel, with the picture mirrored about its outermost pixels.
class Blur final : public LinearOperator {
public:
    struct Tap {
        Index down;  // from the pixel that is written to the one that is read
        Index right;
        float weight;
    };
    // Filters that run one after the other.
    using Kernel = std::vector<std::vector<Tap>>;

    // Of one plane, scaled to a sum of 1. Its centre is at half its sides, rounded down.
    static Kernel kernel_of(const Planes& weights);
    static Kernel gaussian(double deviation);

    Blur(const Shape& from, const Shape& to, Kernel kernel, int threads)
        : LinearOperator(from, to), kernel_(std::move(kernel)), threads_(threads) {}

    Images apply(const Images& x) const override;
    Images adjoint(const Images& y) const override;

private:
    Images filtered(const Images& in, const std::vector<Tap>& taps, bool is_adjoint) const;

    Kernel kernel_;
    int threads_;
};

}  // namespace adm
