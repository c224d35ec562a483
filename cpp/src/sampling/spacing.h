// Ways to choose a run's levels, from the noisiest down and without the clean one.
#pragma once

#include <string_view>

#include "sampling/schedule.h"

namespace adm {

using Spacing = std::vector<Level> (*)(const Schedule& schedule, Index count);

// From guided-diffusion's timestep_respacing: "250", "10,20,30" or "ddim25".
std::vector<Level> respaced_levels(const Schedule& schedule, std::string_view respacing);

// These three are even in the steps of training. For a model without steps they are Karras's.
std::vector<Level> even_levels(const Schedule& schedule, Index count);
// Stopping a stride short of the noisiest, as "ddimN" does where N divides the steps.
std::vector<Level> strided_levels(const Schedule& schedule, Index count);
// A short run ends above the lowest level, with a step of first order.
std::vector<Level> even_levels_ending_early(const Schedule& schedule, Index count);

// The same noise for any model, whatever its training schedule, and denser toward the end.
std::vector<Level> linear_time_levels(const Schedule& schedule, Index count);
// Those of the file's table, whatever the count.
std::vector<Level> fitted_levels(const Schedule& schedule, Index count);
std::vector<Level> karras_levels(const Schedule& schedule, Index count);
// Even in a flow's time, and otherwise Karras's.
std::vector<Level> euler_levels(const Schedule& schedule, Index count);
std::vector<Level> consistency_levels(const Schedule& schedule, Index count);
// Each the same share of the one before. They start no higher than the model's, and never rise.
std::vector<Level> geometric_levels(const Schedule& schedule, Index count, double first,
                                    double last);

}  // namespace adm
