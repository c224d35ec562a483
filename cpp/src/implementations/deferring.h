// What the implementations on our own kernels share: a concatenation, an enlargement and a norm's
// terms are only noted, and the next kernel applies them as it reads.
#pragma once

#include <array>
#include <vector>

#include "operations/implementation.h"

namespace adm {

// Stored tensors, and what is still owed on them.
struct Value {
    struct Part {
        ggml_tensor* tensor = nullptr;
        Index channels = 0;
    };

    Shape shape;  // as the reader sees it
    std::array<Part, 2> parts;
    ggml_tensor* affine = nullptr;  // a norm's terms
    bool silu = false;
    bool enlarged = false;

    bool is_as_stored() const { return affine == nullptr && !silu && !enlarged; }
    bool is_one_tensor() const { return is_as_stored() && parts[1].tensor == nullptr; }
};

class Deferring : public Implementation {
public:
    using Implementation::Implementation;

    Image norm(Image x, const Layer& layer, const Norm& options) final;
    Image upsample(Image x) final;
    Image concat(Image first, Image second) final;

protected:
    // `x` is as stored, though perhaps in two parts.
    virtual ggml_tensor* norm_terms(Image x, const Layer& layer, const Norm& options) = 0;
    // Writes out all that is owed on `x`.
    virtual Image copy(Image x) = 0;

    Value value_of(Image x) const { return values_[x.id]; }
    Image remember(const Value& value);
    Image stored(const Shape& shape, ggml_tensor* tensor);
    // The image as one tensor, with nothing owed.
    ggml_tensor* written(Image x);

private:
    std::vector<Value> values_;
};

}  // namespace adm
