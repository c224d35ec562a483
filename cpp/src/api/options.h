// The fields of adm_sample_options. The library, adm-run and Python all work from this one table.
#pragma once

#include <adm.h>

#include <string>
#include <vector>

namespace adm {

const std::vector<adm_option>& sample_options();

adm_sample_options default_options();

// Refuses a number outside its range. The options of other tasks are not looked at.
void check_ranges(const adm_sample_options& options);

// Lines of NAME=VALUE, for each option of the task that has a value and decides the images.
std::string recorded(const adm_sample_options& options);

}  // namespace adm
