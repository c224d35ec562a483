// How a family's network F is trained to answer: x0 = skip * x + output * F(input * x, time).
#pragma once

#include <string_view>

#include "file/config.h"

namespace adm {

// x = signal * image + noise * z, for unit noise z. As a pair, no level divides by zero.
struct Level {
    double signal = 1;
    double noise = 0;
    float timestep = 0;  // as the network sees it

    double sigma() const { return noise / signal; }
};

struct Parameterisation {
    struct Coefficients {
        double input;
        double skip;
        double output;
    };

    std::string_view name;
    Coefficients (*at)(const Level& level, const DiffusionConfig& model);
    // Before the model's timestep scale. Null where the time counts the steps of a schedule.
    double (*time)(const Level& level);
    bool is_straight = false;  // its paths are, so that Euler's steps are even in its time
    // Where its estimate is a finished sample, the only sampler that suits it.
    const char* own_sampler = nullptr;
};

// Null if there is none.
const Parameterisation* parameterisation_named(std::string_view name);

// The time, from 0 to 1, of DDPM's linear schedule: log(1 + sigma^2) = 0.1 t + 9.95 t^2.
double linear_time(double sigma);
double sigma_of_linear_time(double t);

}  // namespace adm
