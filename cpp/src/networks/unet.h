#pragma once

#include "networks/layers.h"

namespace adm {

Image unet(const Scope& scope, Image x);

}  // namespace adm
