#include "weights/weights.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "base/quiet_ggml.h"
#include "base/vectorised.h"
#include "base/workers.h"
#include "cuda/tiled_weights.h"

namespace adm {
namespace {

std::optional<WeightType> weight_type(ggml_type type) {
    switch (type) {
        case GGML_TYPE_F32:
            return WeightType::f32;
        case GGML_TYPE_F16:
            return WeightType::f16;
        case GGML_TYPE_BF16:
            return WeightType::bf16;
        case GGML_TYPE_Q8_0:
            return WeightType::q8_0;
        case GGML_TYPE_Q5_0:
            return WeightType::q5_0;
        case GGML_TYPE_Q4_0:
            return WeightType::q4_0;
        default:
            return std::nullopt;
    }
}

std::string describe(const std::array<Index, 4>& extent) {
    return join(extent[0], "x", extent[1], "x", extent[2], "x", extent[3]);
}

}  // namespace

Weights::Weights(const GgufFile& file, const Backend& backend)
    : file_(&file), backend_(&backend), context_(2 * file.tensors().size() + 1) {}

const StoredTensor& Weights::find(const std::string& name, FilterShape shape) {
    const Extent extent = extent_of(shape);
    const auto found = file_->tensors().find(name);
    if (found == file_->tensors().end()) file_->refuse("the tensor ", name, " is missing");
    const StoredTensor& stored = found->second;
    if (stored.extent != extent) {
        file_->refuse("the tensor ", name, " is ", describe(stored.extent), ", not ",
                      describe(extent));
    }
    if (!weight_type(stored.type)) {
        file_->refuse("the tensor ", name, " has the unsupported type ",
                      ggml_type_name(stored.type));
    }
    used_[name] = shape;
    return stored;
}

ggml_tensor* Weights::tensor(const Key& key, ggml_type type, const Extent& extent) {
    ggml_tensor*& tensor = tensors_[key];
    if (tensor == nullptr) {
        tensor = ggml_new_tensor(context_.get(), type, GGML_MAX_DIMS, extent.data());
        ggml_set_name(tensor, key.first.c_str());
    }
    return tensor;
}

ggml_tensor* Weights::vector(const std::string& name, Index length) {
    const StoredTensor& stored = find(name, {1, 1, length});
    if (stored.type != GGML_TYPE_F32) file_->refuse("the tensor ", name, " is not of type f32");
    return tensor({name, Direction::forward}, stored.type, stored.extent);
}

std::vector<float> Weights::host_vector(const std::string& name, Index length) {
    const StoredTensor& stored = find(name, {1, 1, length});
    const Bytes data = converted(file_->read(stored), stored.type, GGML_TYPE_F32, length);
    const auto* first = reinterpret_cast<const float*>(data.data());
    return {first, first + length};
}

ggml_tensor* Weights::filter(const std::string& name, FilterShape shape, Direction direction) {
    const ggml_type stored = find(name, shape).type;
    const bool needs_f32 = stored == GGML_TYPE_F32 || stored == GGML_TYPE_BF16;
    // CUDA's convolution would round them to f16 on every pass.
    const bool wide = backend_->is_cpu() || (needs_f32 && !backend_->is_cuda());
    const auto [outputs, size, inputs] = directed(shape, direction);
    return tensor({name, direction}, wide ? GGML_TYPE_F32 : GGML_TYPE_F16,
                  {size, size, inputs, outputs});
}

ggml_tensor* Weights::tiled_filter(const std::string& name, FilterShape shape,
                                   Direction direction) {
    find(name, shape);
    tiled_.insert({name, direction});
    const auto [outputs, size, inputs] = directed(shape, direction);
    return tensor({name, direction}, GGML_TYPE_F16,
                  {cuda::tiled_halves(outputs, size * size, inputs), 1, 1, 1});
}

const PackedWeights& Weights::packed_filter(const std::string& name, FilterShape shape,
                                            Direction direction, Index points) {
    const ggml_type type = directed_type(find(name, shape).type, direction);
    const auto [outputs, size, inputs] = directed(shape, direction);
    return packed_
        .try_emplace({name, direction}, backend_->machine(),
                     weight_type(type).value_or(WeightType::f32), outputs, size * size, inputs,
                     points)
        .first->second;
}

void Weights::load() {
    double bytes = 0;
    for (const auto& [name, stored] : file_->tensors()) {
        if (!used_.contains(name)) {
            file_->refuse("the network has no use for the tensor ", name);
        }
    }
    for (const auto& [key, packed] : packed_)
        bytes += loaded_.contains(key) ? 0 : static_cast<double>(packed.bytes());
    for (const auto& [key, tensor] : tensors_)
        bytes += loaded_.contains(key) ? 0 : static_cast<double>(ggml_nbytes(tensor));
    if (bytes == 0) return;
    if (backend_->is_cpu()) {
        require_memory(bytes, memory_left(), file_->path() + ": the weights",
                       backend_->is_tuned()
                           ? "convert with --type q8_0, or q4_0"
                           : "use the default kernels, which keep the file's type");
    }
    allocate();
    for (const Direction direction : {Direction::forward, Direction::backward}) {
        upload(direction);
        pack(direction);
    }
}

std::string Weights::first_not_finite() const {
    for (const auto& [key, tensor] : tensors_) {
        if (!loaded_.contains(key)) continue;
        Bytes data(ggml_nbytes(tensor));
        ggml_backend_tensor_get(tensor, data.data(), 0, data.size());
        data = converted(std::move(data), tensor->type, GGML_TYPE_F32, ggml_nelements(tensor));
        if (!all_finite({reinterpret_cast<const float*>(data.data()), data.size() / sizeof(float)}))
            return key.first;
    }
    return "";
}

void Weights::allocate() {
    if (std::ranges::all_of(tensors_,
                            [](const auto& item) { return item.second->buffer != nullptr; }))
        return;
    const QuietGgml quiet;
    ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(context_.get(), backend_->get()));
    if (!buffer) {
        if (backend_->is_cpu()) throw std::bad_alloc();
        fail(Fault::memory, file_->path(), ": the weights do not fit in the ",
             backend_->device().name, " device's memory; use an f16 file, or the CPU");
    }
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    buffers_.push_back(std::move(buffer));
}

void Weights::upload(Direction direction) {
    std::vector<Key> jobs;
    for (const auto& [key, tensor] : tensors_) {
        if (key.second == direction && !loaded_.contains(key)) jobs.push_back(key);
    }
    Workers(backend_->threads()).run(std::ssize(jobs), [&](Index job, int /*thread*/) {
        ggml_tensor* tensor = tensors_.at(jobs[job]);
        const Bytes data = contents(jobs[job], tensor->type);
        const std::scoped_lock lock(transferring_);
        ggml_backend_tensor_set(tensor, data.data(), 0, data.size());
    });
    loaded_.insert(jobs.begin(), jobs.end());
}

Bytes Weights::contents(const Key& key, ggml_type type) {
    const auto& [name, direction] = key;
    const FilterShape shape = used_.at(name);
    const Index taps = shape.size * shape.size;
    const bool is_tiled = tiled_.contains(key);
    const TapOrder order = is_tiled ? TapOrder::as_in_file : TapOrder::innermost;
    Bytes data;
    if (direction == Direction::forward) {
        const StoredTensor& stored = file_->tensors().at(name);
        data = converted(file_->read(stored), stored.type, type, shape.values());
        data = rearranged(std::move(data), shape, TapOrder::as_in_file, order, direction);
    } else {
        const ggml_tensor* forward = tensors_.at({name, Direction::forward});
        data.resize(ggml_nbytes(forward));
        {
            const std::scoped_lock lock(transferring_);
            ggml_backend_tensor_get(forward, data.data(), 0, data.size());
        }
        if (is_tiled) data = cuda::untiled_weights(data, shape.outputs, taps, shape.inputs);
        data = rearranged(std::move(data), shape, order, order, direction);
        if (const ggml_type stored = file_->tensors().at(name).type; ggml_is_quantized(stored)) {
            const ggml_type kept =
                directed_type(stored, direction);  // as the tuned kernels have it
            data = converted(converted(std::move(data), type, kept, shape.values()), kept, type,
                             shape.values());
        }
    }
    if (!is_tiled) return data;
    const FilterShape own = directed(shape, direction);
    return cuda::tiled_weights(data, own.outputs, taps, own.inputs);
}

void Weights::pack(Direction direction) {
    constexpr Index alignment = 64;
    std::vector<Key> jobs;
    Index bytes = 0;
    for (const auto& [key, packed] : packed_) {
        if (key.second != direction || loaded_.contains(key)) continue;
        jobs.push_back(key);
        bytes += round_up(packed.bytes(), alignment);
    }
    if (jobs.empty()) return;
    std::byte* next = packed_memory_.emplace_back(bytes).data();
    for (const Key& key : jobs) {
        packed_.at(key).place(next);
        next += round_up(packed_.at(key).bytes(), alignment);
    }
    Workers(backend_->threads()).run(std::ssize(jobs), [&](Index job, int /*thread*/) {
        fill(jobs[job], packed_.at(jobs[job]));
    });
    loaded_.insert(jobs.begin(), jobs.end());
}

void Weights::fill(const Key& key, PackedWeights& packed) const {
    const StoredTensor& stored = file_->tensors().at(key.first);
    const Index width = backend_->machine().simd->panel_width;
    if (key.second == Direction::backward) {
        const FilterShape shape = used_.at(key.first);
        const Bytes rows =
            converted(packed_.at({key.first, Direction::forward}).turned(shape.size * shape.size),
                      GGML_TYPE_F32, directed_type(stored.type, key.second), shape.values());
        const Index row_bytes = std::ssize(rows) / packed.outputs();
        for (Index panel = 0; panel < packed.panels(); ++panel) {
            packed.pack(panel, rows.data() + panel * width * row_bytes, row_bytes);
        }
        return;
    }
    const auto row_bytes = static_cast<Index>(stored.bytes) / packed.outputs();
    Index panel = 0;
    file_->read(stored, width * row_bytes, [&](std::span<const std::byte> rows) {
        packed.pack(panel++, rows.data(), row_bytes);
    });
}

}  // namespace adm
