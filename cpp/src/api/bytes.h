// Between the floats that a model deals in and the bytes of a picture.
#pragma once

#include <span>

#include "api/model.h"

namespace adm {

void to_bytes(const ModelConfig& config, int32_t meaning, const adm_images& images,
              int32_t channels, std::span<uint8_t> out);
void from_bytes(const ModelConfig& config, int32_t meaning, const adm_pixels& pixels,
                std::span<float> out);

}  // namespace adm
