// Compiled once for each instruction set, with ADM_ISA, ADM_LANES, ADM_PANEL_VECTORS and
// ADM_INTEGERS set.
#include "kernels/simd/matmul.h"
#include "kernels/simd/operands.h"
#include "kernels/simd/pointwise.h"
#include "kernels/simd/winograd.h"
#if ADM_INTEGERS && ADM_LANES == 16
#include "kernels/simd/few_tiles.h"
#include "kernels/simd/paired_matmul.h"
#endif

#define ADM_QUOTE(name) #name
#define ADM_NAME_OF(isa) ADM_QUOTE(isa)

namespace adm::ADM_ISA {

extern const Primitives primitives;
constexpr Primitives primitives{
    .name = ADM_NAME_OF(ADM_ISA),
    .lanes = lanes,
    .panel_width = panel_width,
    .tile_rows = tile_rows,
    .has_integers = has_integers,
    .multiply = multiply<>,
    .decode = decode,
    .narrow = narrow<false>,
    .make_panel = make_panel,
    .measure = measure,
    .activate = activate,
    .emit = emit,
    .moments = moments,
    .softmax = softmax,
    .exponentiate = exponentiate,
    .norm_gradient_sums = norm_gradient_sums,
    .norm_gradient = norm_gradient,
    .winograd_weights = winograd_weights,
#if ADM_INTEGERS && ADM_LANES == 16
    .multiply_few_tiles = multiply_few_tiles,
#endif
    .winograd_column = winograd_column,
    .winograd_rows = winograd_rows<false>,
    .winograd_output = winograd_output,
};

#if ADM_INTEGERS && ADM_LANES == 16
extern const Primitives paired_primitives;
constexpr Primitives paired_primitives = [] {
    Primitives paired = primitives;
    paired.name = ADM_NAME_OF(ADM_ISA) "-paired";
    paired.tile_rows = paired_rows;
    paired.multiply = multiply_paired;
    paired.narrow = narrow<true>;
    paired.winograd_rows = winograd_rows<true>;
    return paired;
}();
#endif

}  // namespace adm::ADM_ISA
