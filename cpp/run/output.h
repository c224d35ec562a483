#pragma once

#include "job.h"

namespace adm_run {

// Whether `-o` names a folder of PNGs rather than one grid. Refuses any other kind.
bool names_folder(const std::string& output);

// Each checks what is in the way, samples, and saves.
void sample_grid(const Job& job, const Arguments& arguments);
void sample_folder(const Job& job, const Arguments& arguments);

}  // namespace adm_run
