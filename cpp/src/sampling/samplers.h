// The ways from one noise level to the next. They know the model only as a denoiser.
#pragma once

#include <string>

#include "sampling/denoiser.h"
#include "sampling/measurement.h"
#include "sampling/spacing.h"

namespace adm {

// What a sampler is given, besides the state at the first level.
struct Walk {
    std::vector<Level> levels;  // with the one that it ends at; they rise in an inversion
    double eta = 0;             // the share of fresh noise in a step
    Variance variance = Variance::fixed_small;
    double least_sigma = 0;  // of the model
    Index repeats = 1;       // of each step but the last
    double memory = 0;       // the share of DDNM's earlier corrections that a step repeats
    const ModelConfig* model = nullptr;

    Denoiser denoise;
    std::function<Images()> draw;  // fresh unit noise
    Measurement measurement;

    Index steps() const { return std::ssize(levels) - 1; }
    Index passes() const { return steps() < 1 ? 0 : (steps() - 1) * repeats + 1; }
};

struct Sampler {
    // Guidance is divided by the signal, so near pure noise it is huge. Each sampler treats that
    // as its authors do.
    enum Guidance : uint8_t { by_itself, then_clipped, after_clipping };
    // A sampler that adds noise has no way back. DDIM's is its authors' own.
    enum Inversion : uint8_t { impossible, plain, corrected };

    const char* name;
    Images (*walk)(const Walk& w, Images x);
    Spacing spacing;
    Index usual_steps;
    Guidance guidance;
    Inversion inversion;
    bool has_eta = false;
    Index repeats = 1;                    // its passes for each step but the last
    bool needs_finished_samples = false;  // as estimates

    bool adds_noise(double eta) const { return inversion == impossible || eta > 0; }
};

// Those that users can name, and their names with commas between.
const Sampler& sampler_named(std::string_view name);
const Sampler* find_sampler(std::string_view name);  // null if there is none
std::string sampler_names();

extern const Sampler& fitted_sampler;  // which starts from unit noise in any model

// Makes a walk keep closer to what is likely. It renews all its noise at each step, and every other
// draw is the negative of the one before, so that their traces cancel.
void calm(Walk& w);

// Those that a task brings with it.
extern const Sampler null_space_sampler;
extern const Sampler proximal_sampler;
extern const Sampler denoising_sampler;

}  // namespace adm
