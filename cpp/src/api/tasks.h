// What each adm_task means.
#pragma once

#include <adm.h>

#include <string>

#include "api/plan.h"

namespace adm {

struct Task {
    const char* name;
    const Sampler* own_sampler;  // null where the user chooses
    Index usual_steps;           // 0: the sampler's
    double usual_eta;
    bool takes_any_size;  // on a padded canvas, or through windows
    // Checks the task's input, and sets the size of the result, the start and the measurement. The
    // plan comes with the levels of a whole run from noise.
    void (*prepare)(Plan& plan, const adm_sample_options& options, const adm_model& model);
};

const Task& task_of(const adm_sample_options& options);
// As this model does it. One that it cannot do is refused.
const Task& task_of(const adm_sample_options& options, const adm_model& model);
Index task_count();
std::string task_names();  // with commas between

}  // namespace adm
