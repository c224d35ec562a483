#include "sampling/parameterisation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace adm {
namespace {

using Coefficients = Parameterisation::Coefficients;
using Model = const DiffusionConfig&;

// Networks that were trained on whole steps see an input of unit variance.
double to_unit(const Level& l) { return 1 / std::hypot(l.signal, l.noise); }

Coefficients of_noise(const Level& l, Model /*m*/) {
    return {to_unit(l), 1 / l.signal, -l.sigma()};
}

Coefficients of_image(const Level& l, Model /*m*/) { return {to_unit(l), 0, 1}; }

// Salimans and Ho 2022, section 4.
Coefficients of_velocity(const Level& l, Model /*m*/) {
    const double unit = to_unit(l);
    return {unit, l.signal * unit * unit, -l.noise * unit};
}

// Lipman et al. 2023: x = t image + (1 - t) z, and F = dx / dt.
double flow_time(const Level& l) { return l.signal / (l.signal + l.noise); }
Coefficients of_flow(const Level& l, Model /*m*/) {
    const double input = 1 / (l.signal + l.noise);
    return {input, input, l.noise * input};
}

// Karras et al. 2022, table 1. Song et al. 2023, appendix C, shift it to give x itself at `least`.
Coefficients preconditioned(const Level& l, double d, double least) {
    const double size = std::hypot(l.sigma(), d);
    const double above = l.sigma() - least;
    return {1 / (size * l.signal), d * d / ((above * above + d * d) * l.signal), above * d / size};
}

// At no noise the output has no weight, but its time must be finite.
double log_sigma(const Level& l) { return std::log(std::max(l.sigma(), 1e-20)); }

// clang-format off
constexpr std::array<Parameterisation, 8> parameterisations{{
    {"epsilon", of_noise, nullptr},
    {"xstart", of_image, nullptr},
    {"v", of_velocity, nullptr},
    {"flow", of_flow, flow_time, true},
    {"edm", [](const Level& l, Model m) { return preconditioned(l, m.sigma_data, 0); }, log_sigma},
    {"consistency", [](const Level& l, Model m) { return preconditioned(l, m.sigma_data, m.sigma_min); },
     log_sigma, false, "consistency"},
    {"vp", of_noise, [](const Level& l) { return linear_time(l.sigma()); }},
    {"ve", [](const Level& l, Model) { return Coefficients{1 / l.signal, 1 / l.signal, l.sigma()}; },
     [](const Level& l) { return log_sigma(l) - std::numbers::ln2; }},
}};
// clang-format on

}  // namespace

const Parameterisation* parameterisation_named(std::string_view name) {
    const auto found = std::ranges::find(parameterisations, name, &Parameterisation::name);
    return found == parameterisations.end() ? nullptr : &*found;
}

double linear_time(double sigma) {
    return (std::sqrt(0.01 + 39.8 * std::log1p(sigma * sigma)) - 0.1) / 19.9;
}

double sigma_of_linear_time(double t) { return std::sqrt(std::expm1(0.1 * t + 9.95 * t * t)); }

}  // namespace adm
