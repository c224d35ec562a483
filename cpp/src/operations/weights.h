#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/system.h"
#include "file/gguf_file.h"
#include "kernels/packed_weights.h"
#include "operations/backend.h"
#include "operations/context.h"
#include "operations/filter_layout.h"

namespace adm {

// A linear layer is a filter of size 1.
struct FilterShape {
    Index outputs;
    Index size;
    Index inputs;
};

inline FilterShape directed(FilterShape shape, Direction direction) {
    if (direction == Direction::backward) std::swap(shape.inputs, shape.outputs);
    return shape;
}

// A file's tensors, handed out by name where a network uses them. Each request states the shape
// that it expects, so building a network once is what validates the file. load() then fills all
// that was handed out, and later requests get the same objects.
class Weights {
public:
    Weights(const GgufFile& file, const Backend& backend);

    size_t count() const { return file_->tensors().size(); }

    ggml_tensor* vector(const std::string& name, Index length);  // always f32
    // For stock ggml: [size, size, inputs, outputs], in f32 or, on a GPU, f16 if that loses nothing
    // to speak of. ggml has no convolution for other types, and its CPU one would round the
    // activations to the filter's.
    ggml_tensor* filter(const std::string& name, FilterShape shape,
                        Direction direction = Direction::forward);
    // For our CUDA kernels: cuda/tiled_weights.h.
    ggml_tensor* tiled_filter(const std::string& name, FilterShape shape, Direction direction);
    // For our CPU kernels, in the file's own type.
    const PackedWeights& packed_filter(const std::string& name, FilterShape shape,
                                       Direction direction, Index points);

    void load();

private:
    using Extent = std::array<Index, 4>;
    using Key = std::pair<std::string, Direction>;

    const StoredTensor& find(const std::string& name, const Extent& extent);
    ggml_tensor* tensor(const Key& key, ggml_type type, const Extent& extent);
    std::vector<std::byte> contents(const Key& key, ggml_type type) const;
    void fill(const Key& key, PackedWeights& packed) const;
    void upload();
    void pack();

    const GgufFile* file_;
    const Backend* backend_;
    Context context_;
    ggml_backend_buffer_ptr buffer_;
    std::set<std::string> used_;
    std::map<Key, ggml_tensor*> tensors_;
    std::map<Key, FilterShape> tiled_;  // those of `tensors_` that are
    std::map<Key, PackedWeights> packed_;
    Pages packed_memory_;
};

}  // namespace adm
