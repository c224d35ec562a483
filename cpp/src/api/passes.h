// The C API's single passes.
#pragma once

#include "api/model.h"

namespace adm {

void forward(adm_model& model, const adm_batch& batch, std::span<float> out);
void gradient(adm_model& model, const adm_batch& batch, std::span<float> out);
void denoise(adm_model& model, const adm_batch& batch, const double* sigmas, std::span<float> out);

void vjp(adm_model& model, const adm_batch& batch, const adm_images& cotangent,
         std::span<float> out);
void denoise_vjp(adm_model& model, const adm_batch& batch, const double* sigmas,
                 const adm_images& cotangent, std::span<float> out);

// From pictures to latents, or back.
void recode(adm_model& model, const adm_batch& batch, bool encodes, std::span<float> out);

}  // namespace adm
