// The two ends of a run: between pictures, from -1 to 1, and the state that the denoiser works on.
// That is a latent, or the picture in the range of the model's data.
#pragma once

#include "api/model.h"

namespace adm {

Images in_range(Images pictures, const DataRange& range);

// A latent model's two networks go through large pictures in tiles. The sides of `pictures` are
// multiples of the model's scale.
Images state_of(adm_model& model, const Planes& pictures, const KeepGoing& keep_going);
Images pictures_of(adm_model& model, const Planes& state, const KeepGoing& keep_going);

}  // namespace adm
