#pragma once

#include "api/model.h"

namespace adm {

// Joins the networks to the sampler, batch by batch.
void sample_run(adm_model& model, const adm_sample_options& options, std::span<float> images);

}  // namespace adm
