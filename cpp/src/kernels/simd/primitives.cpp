// Compiled once for each instruction set, with ADM_ISA, ADM_LANES and ADM_PANEL_VECTORS set.
#include "kernels/simd/matmul.h"
#include "kernels/simd/pointwise.h"
#include "kernels/simd/winograd.h"

#define ADM_QUOTE(name) #name
#define ADM_NAME_OF(isa) ADM_QUOTE(isa)

namespace adm::ADM_ISA {

extern const Primitives primitives;
const Primitives primitives{
    .name = ADM_NAME_OF(ADM_ISA),
    .lanes = lanes,
    .panel_width = panel_width,
    .multiply = multiply<>,
    .decode = decode,
    .activate = activate,
    .emit = emit,
    .moments = moments,
    .softmax = softmax,
    .exponentiate = exponentiate,
    .norm_gradient_sums = norm_gradient_sums,
    .norm_gradient = norm_gradient,
    .winograd_weights = winograd_weights,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
};

}  // namespace adm::ADM_ISA
