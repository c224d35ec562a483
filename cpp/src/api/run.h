// A sampling run: checks its options, and joins the networks to the sampler.
#pragma once

#include "api/model.h"
#include "sampling/sampler.h"

namespace adm {

// The options, checked and with their defaults filled in.
struct Plan {
    Shape images;
    Index batch_size;
    Index class_count;
    Planes low_res;
    Process process;
};

Plan plan_run(const adm_model& model, const adm_sample_options& options);
void sample_run(adm_model& model, const adm_sample_options& options, std::span<float> images);

}  // namespace adm
