#include "operations/weights.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/quiet_ggml.h"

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
        default:
            return std::nullopt;
    }
}

std::array<Index, 4> extent_of(KernelShape shape) {
    if (shape.size == 1) return {shape.inputs, shape.outputs, 1, 1};
    return {shape.inputs, shape.size, shape.size, shape.outputs};
}

std::string describe(const std::array<Index, 4>& extent) {
    return join(extent[0], "x", extent[1], "x", extent[2], "x", extent[3]);
}

}  // namespace

ggml_context_ptr new_context(size_t tensors, bool with_graph) {
    const size_t graph_bytes = with_graph ? ggml_graph_overhead_custom(tensors, false) : 0;
    return ggml_context_ptr(ggml_init({.mem_size = tensors * ggml_tensor_overhead() + graph_bytes,
                                       .mem_buffer = nullptr,
                                       .no_alloc = true}));
}

Weights::Weights(const GgufFile& file, const Backend& backend)
    : file_(&file), backend_(&backend), context_(new_context(count() + 1)) {}

const StoredTensor& Weights::find(const std::string& name, const Extent& extent) const {
    const auto found = file_->tensors().find(name);
    if (found == file_->tensors().end()) file_->refuse("the tensor ", name, " is missing");
    const StoredTensor& stored = found->second;
    if (stored.extent != extent) {
        file_->refuse("the tensor ", name, " is ", describe(stored.extent), ", not ", describe(extent));
    }
    if (!weight_type(stored.type)) {
        file_->refuse("the tensor ", name, " has the unsupported type ", ggml_type_name(stored.type));
    }
    return stored;
}

ggml_tensor* Weights::as_stored(const StoredTensor& stored) {
    ggml_tensor*& tensor = tensors_[stored.name];
    if (tensor == nullptr) {
        tensor = ggml_new_tensor(context_.get(), stored.type, GGML_MAX_DIMS, stored.extent.data());
        ggml_set_name(tensor, stored.name.c_str());
    }
    return tensor;
}

ggml_tensor* Weights::vector(const std::string& name, Index length) {
    const StoredTensor& stored = find(name, {length, 1, 1, 1});
    if (stored.type != GGML_TYPE_F32) file_->refuse("the tensor ", name, " is not of type f32");
    return as_stored(stored);
}

ggml_tensor* Weights::kernel(const std::string& name, KernelShape shape) {
    return as_stored(find(name, extent_of(shape)));
}

const PackedWeights& Weights::packed_kernel(const std::string& name, KernelShape shape) {
    const WeightType type = weight_type(find(name, extent_of(shape)).type).value_or(WeightType::f32);
    const Index panel_width = backend_->machine().simd->panel_width;
    return packed_
        .try_emplace(name, type, shape.outputs, shape.size * shape.size, shape.inputs, panel_width)
        .first->second;
}

void Weights::load() {
    double bytes = 0;
    for (const auto& [name, stored] : file_->tensors()) {
        if (!tensors_.contains(name) && !packed_.contains(name)) {
            file_->refuse("the network has no use for the tensor ", name);
        }
        bytes += static_cast<double>(stored.bytes);
    }
    if (backend_->is_cpu()) {
        require_memory(bytes, file_->path() + ": the weights", "convert with --type q8_0");
    }
    upload();
    pack();
}

void Weights::upload() {
    const QuietGgml quiet;
    buffer_.reset(ggml_backend_alloc_ctx_tensors(context_.get(), backend_->get()));
    if (!buffer_) {
        fail(Fault::memory, file_->path(), ": the weights do not fit in the ", backend_->device(),
             " device's memory; convert with --type q8_0");
    }
    ggml_backend_buffer_set_usage(buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    std::vector<std::byte> staging;
    for (const auto& [name, tensor] : tensors_) {
        staging.resize(ggml_nbytes(tensor));
        file_->read(file_->tensors().at(name), 0, staging);
        ggml_backend_tensor_set(tensor, staging.data(), 0, staging.size());
    }
}

void Weights::pack() {
    constexpr Index alignment = 64;
    Index bytes = 0;
    for (const auto& [name, packed] : packed_) bytes += round_up(packed.bytes(), alignment);
    packed_memory_ = Pages(bytes);

    std::vector<std::pair<const StoredTensor*, PackedWeights*>> jobs;
    std::byte* next = packed_memory_.data();
    for (auto& [name, packed] : packed_) {
        packed.place(next);
        next += round_up(packed.bytes(), alignment);
        jobs.emplace_back(&file_->tensors().at(name), &packed);
    }
    parallel_for(std::ssize(jobs), backend_->threads(), [&](Index job) {
        const auto [stored, packed] = jobs[job];
        const Index width = backend_->machine().simd->panel_width;
        const auto row_bytes = static_cast<Index>(stored->bytes) / packed->outputs();
        std::vector<std::byte> rows;
        for (Index panel = 0; panel < packed->panels(); ++panel) {
            rows.resize(std::min(width, packed->outputs() - panel * width) * row_bytes);
            file_->read(*stored, panel * width * row_bytes, rows);
            packed->pack(panel, rows.data(), row_bytes);
        }
    });
}

}  // namespace adm
