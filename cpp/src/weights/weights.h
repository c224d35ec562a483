#pragma once

#include <array>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "base/system.h"
#include "devices/backend.h"
#include "devices/context.h"
#include "file/gguf_file.h"
#include "kernels/packed_weights.h"
#include "weights/filter_layout.h"

namespace adm {

inline FilterShape directed(FilterShape shape, Direction direction) {
    if (direction == Direction::backward) std::swap(shape.inputs, shape.outputs);
    return shape;
}

// A file's tensors, handed out by name where a network uses them. Each request states the shape
// that it expects, so building a network once is what validates the file. load() then fills all
// that is new, and later requests get the same objects. A backward filter is made from the forward
// one, so the file is read only once, and may be gone by then.
class Weights {
public:
    Weights(const GgufFile& file, const Backend& backend);

    ggml_tensor* vector(const std::string& name, Index length);             // always f32
    std::vector<float> host_vector(const std::string& name, Index length);  // read at once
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
    // Of those in a ggml buffer, the name of one that holds NaN or infinity; or empty.
    std::string first_not_finite() const;

private:
    using Extent = std::array<Index, 4>;
    using Key = std::pair<std::string, Direction>;

    const StoredTensor& find(const std::string& name, FilterShape shape);
    ggml_tensor* tensor(const Key& key, ggml_type type, const Extent& extent);
    Bytes contents(const Key& key, ggml_type type);
    void fill(const Key& key, PackedWeights& packed) const;
    void allocate();
    void upload(Direction direction);
    void pack(Direction direction);

    const GgufFile* file_;
    const Backend* backend_;
    Context context_;
    std::vector<ggml_backend_buffer_ptr> buffers_;
    std::mutex transferring_;
    std::map<std::string, FilterShape> used_;
    std::set<Key> loaded_;
    std::map<Key, ggml_tensor*> tensors_;
    std::set<Key> tiled_;  // those of `tensors_` that are
    std::map<Key, PackedWeights> packed_;
    std::vector<Pages> packed_memory_;
};

}  // namespace adm
