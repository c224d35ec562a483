#include "implementations/deferring.h"

namespace adm {

Image Deferring::norm(Image x, const Layer& layer, const Norm& options) {
    if (!value_of(x).is_as_stored()) written(x);
    Value value = value_of(x);
    value.affine = norm_terms(x, layer, options);
    value.silu = options.silu;
    return remember(value);
}

Image Deferring::upsample(Image x) {
    if (value_of(x).enlarged) written(x);
    Value value = value_of(x);
    value.shape.height *= 2;
    value.shape.width *= 2;
    value.enlarged = true;
    return remember(value);
}

Image Deferring::concat(Image first, Image second) {
    Shape shape = first.shape;
    shape.channels += second.shape.channels;
    return remember(
        {shape,
         {{{written(first), first.shape.channels}, {written(second), second.shape.channels}}}});
}

Image Deferring::remember(const Value& value) {
    values_.push_back(value);
    return {value.shape, values_.size() - 1};
}

Image Deferring::stored(const Shape& shape, ggml_tensor* tensor) {
    return remember({shape, {{{tensor, shape.channels}}}});
}

ggml_tensor* Deferring::written(Image x) {
    if (!value_of(x).is_one_tensor()) {
        const Value result = value_of(copy(x));
        values_[x.id] = result;
    }
    return value_of(x).parts[0].tensor;
}

}  // namespace adm
