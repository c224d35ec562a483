// The blocks that guided-diffusion's networks are made of, and the UNet.
#pragma once

#include <functional>

#include "file/config.h"
#include "operations/operations.h"

namespace adm {

// What all blocks of one network share.
struct Scope {
    Operations& ops;
    const UnetConfig& config;
    Image embedding;  // of the timestep and label, after SiLU
};

Image output_norm(const Scope& scope, Image x);  // with SiLU

// The file's blocks, in turn. `tap` is shown each result that is saved.
Image body(const Scope& scope, Image x, const std::function<void(Image)>& tap = {});

Image unet(const Scope& scope, Image x);

}  // namespace adm
