// The linear operators of the tasks.
#pragma once

#include "sampling/measurement.h"
#include "sampling/resizing.h"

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

// Shrinking by a whole factor, as small pictures are usually made.
class Reduction final : public LinearOperator {
public:
    Reduction(const Shape& from, const Shape& to, Index factor)
        : LinearOperator(from, to),
          factor_(factor),
          down_(Resizing::reduction(to.height, factor)),
          across_(Resizing::reduction(to.width, factor)) {}

    Images apply(const Images& x) const override;
    Images adjoint(const Images& y) const override;
    double redundancy() const override { return static_cast<double>(factor_ * factor_); }
    Images lifted(const Images& y) const override;

private:
    Box picture() const { return box_of(measured).scaled(factor_); }

    Index factor_;
    Resizing down_;
    Resizing across_;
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
    Index reach() const;  // of the kernel, in pixels
    Blur on(const Shape& shape) const { return {shape, shape, kernel_, threads_}; }

private:
    Images filtered(const Images& in, const std::vector<Tap>& taps, bool is_adjoint) const;

    Kernel kernel_;
    int threads_;
};

// A blur that also drew on what lay around the picture. The margin holds how far that is from the
// mirror image, and counts only for the images that are open.
class OpenBlur final : public LinearOperator {
public:
    OpenBlur(const Blur& mirrored, std::vector<bool> is_open);

    Images apply(const Images& x) const override;
    Images adjoint(const Images& y) const override;

private:
    template <typename Visit>
    void for_each_outside(Visit visit) const;
    Box picture() const { return {{margin, measured.height}, {margin, measured.width}}; }

    Blur mirrored_;
    Blur wide_;  // of the picture with a margin
    std::vector<bool> is_open_;
};

// The blur, opened for each image of `y` whose edges a mirror image does not explain.
std::shared_ptr<const LinearOperator> as_edges_show(const Blur& mirrored, const Images& y);

}  // namespace adm
