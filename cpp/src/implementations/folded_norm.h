// Group norm in stock ggml, for large planes on a GPU. Two reads find each channel's moments. All
// other steps, from the bias of the convolution before to the modulation, fold into one factor and
// one shift for each channel, which one pass applies.
#pragma once

#include <map>

#include "devices/backend.h"
#include "operations/operations.h"

namespace adm {

// x * factor + shift. Both are [1, 1, C, N], or [1, 1, C, 1] for the whole batch.
struct ChannelTerms {
    ggml_tensor* factor;
    ggml_tensor* shift;
};

class FoldedNorm {
public:
    FoldedNorm(ggml_context* context, const Backend& backend)
        : context_(context), backend_(&backend) {}

    bool suits(const Shape& shape) const;
    // The norm of planes + offset, and then `terms`. The offset is shaped like them, or null.
    ggml_tensor* apply(ggml_tensor* planes, ggml_tensor* offset, const Norm& options,
                       ChannelTerms terms);

private:
    struct Moments {
        ggml_tensor* mean;  // [1, 1, C, N]
        ggml_tensor* variance;
    };

    Moments moments(ggml_tensor* planes);
    ggml_tensor* multiply_add(ggml_tensor* planes, ChannelTerms terms);

    ggml_context* context_;
    const Backend* backend_;
    std::map<const ggml_tensor*, Moments> moments_;  // a skip connection's serve two norms
};

}  // namespace adm
