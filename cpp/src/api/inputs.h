// Checks a task's pictures, and takes the size of the result from them.
#pragma once

#include <limits>

#include "api/plan.h"

namespace adm {

constexpr double any_finite = std::numeric_limits<float>::max();

// `remedy` is for a value that lies further from 0 than `bound`.
void require_planes(const char* name, const Planes& image, Index channels, double bound,
                    const char* remedy);
void require_picture(const char* name, const Planes& image, Index channels, double noise = 0);
// It must fit the plan's image.
Planes mask_of(const Plan& plan, const adm_sample_options& options);

void take_size(Plan& plan, const adm_model& model, Index height, Index width);
void take_size_of(const Planes& input, Plan& plan, const adm_sample_options& options,
                  const adm_model& model, Index factor = 1);

}  // namespace adm
