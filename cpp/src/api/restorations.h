// The tasks that make any model on pixels agree with a measurement. Each is a Task's `prepare`.
#pragma once

#include "api/plan.h"

namespace adm {

void inpaint(Plan& plan, const adm_sample_options& options, const adm_model& model);
void upscale(Plan& plan, const adm_sample_options& options, const adm_model& model);
void colorize(Plan& plan, const adm_sample_options& options, const adm_model& model);
void deblur(Plan& plan, const adm_sample_options& options, const adm_model& model);
void denoise(Plan& plan, const adm_sample_options& options, const adm_model& model);

}  // namespace adm
