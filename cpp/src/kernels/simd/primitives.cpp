// Compiled once for each instruction set, with ADM_ISA, ADM_LANES, ADM_PANEL_VECTORS and
// ADM_INTEGERS set.
#include "kernels/simd/matmul.h"
#include "kernels/simd/operands.h"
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
    .has_integers = has_integers,
    .multiply = multiply<>,
    .decode = decode,
    .narrow = narrow,
    .measure = measure,
    .activate = activate,
    .emit = emit,
    .moments = moments,
    .softmax = softmax,
    .exponentiate = exponentiate,
    .norm_gradient_sums = norm_gradient_sums,
    .norm_gradient = norm_gradient,
    .winograd_weights = winograd_weights,
    .winograd_column = winograd_column,
    .winograd_row = winograd_row,
    .winograd_output = winograd_output,
};

}  // namespace adm::ADM_ISA
