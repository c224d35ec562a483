// Checks the options of a run, and fills in their defaults.
#pragma once

#include <optional>
#include <string>

#include "api/model.h"
#include "sampling/samplers.h"

namespace adm {

struct Plan {
    struct Start {
        double of_input = 0;
        double of_noise = 1;
    };

    Shape images;      // the result
    Shape canvas;      // what the network works on: one batch, at a size that its levels divide
    Index full_batch;  // of a run with images enough
    Index class_count;
    Planes low_res;
    Planes image;  // the task's input, or any given noise
    Start start;
    std::optional<Degradation::Kind> measurement;
    const Sampler* sampler;
    Walk walk;        // without what belongs to a batch
    double strength;  // of an edit
};

Plan plan_run(const adm_model& model, const adm_sample_options& options);

// adm_sample_plan's `settings`.
std::string settings_of(const adm_model& model, const adm_sample_options& options,
                        const Plan& plan);

}  // namespace adm
