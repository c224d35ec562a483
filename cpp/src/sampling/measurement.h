// What a restored image must agree with: y = A x + noise, for a linear operator A.
#pragma once

#include <memory>

#include "sampling/boxes.h"

namespace adm {

// From a batch on the canvas to what is measured of it. The canvas may reach past the picture, to
// the right and below; what lies there is not measured.
class LinearOperator {
public:
    LinearOperator(const Shape& from, const Shape& to, Index around = 0)
        : canvas(from), measured(to), margin(around) {}
    virtual ~LinearOperator() = default;

    virtual Images apply(const Images& x) const = 0;
    virtual Images adjoint(const Images& y) const = 0;
    // The n for which n A A^T leaves a smooth y as it is, or 0 if there is none.
    virtual double redundancy() const { return 0; }
    // The pseudo-inverse, A+ y. This one is for an n that leaves any y as it is.
    virtual Images lifted(const Images& y) const { return sum(redundancy() * adjoint(y)); }

    const Shape canvas;
    const Shape measured;
    const Index margin;  // on each side of this canvas: unknowns that the network does not see

    Box inner() const {
        return {{margin, canvas.height - 2 * margin}, {margin, canvas.width - 2 * margin}};
    }
};

struct Measurement {
    std::shared_ptr<const LinearOperator> a;
    Images y;
    std::vector<double> noise;  // its deviation, for each image

    // These three need a redundancy.
    Images lifted() const { return a->lifted(y); }
    Images projected(const Images& x) const { return a->lifted(a->apply(x)); }
    Images guess() const;  // y, spread over the canvas and continued where nothing is measured
    // Toward the x that minimises |y - A x|^2 + rho |x - x0|^2, with rho = weight * noise^2.
    Images reconciled(const Images& x0, double weight) const;
    // What that sum comes to there, for a batch of one.
    double cost(const Images& x0, double weight) const;
};

// The deviation of the white noise in one smooth image.
double noise_in(const Planes& image);

}  // namespace adm
