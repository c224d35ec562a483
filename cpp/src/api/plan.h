// Checks the options of a run, and fills in their defaults.
#pragma once

#include "api/model.h"
#include "sampling/sampler.h"

namespace adm {

struct Plan {
    Shape images;      // the result
    Shape canvas;      // what the network works on: one batch, at a size that its levels divide
    Index full_batch;  // of a run with images enough
    Index class_count;
    Planes low_res;
    Planes image;  // the task's input, or for ADM_GENERATE any given noise
    Planes mask;
    Process process;
    double strength;  // of an edit
};

Plan plan_run(const adm_model& model, const adm_sample_options& options);

}  // namespace adm
