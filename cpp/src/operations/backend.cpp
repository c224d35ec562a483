#include "operations/backend.h"

#include <ggml-cpu.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/system.h"
#include "kernels/dispatch.h"

namespace adm {
namespace {

struct GpuKind {
    std::string_view name;
    std::string_view registry;
    std::string_view build_option;
};

constexpr std::array<GpuKind, 3> gpu_kinds{{
    {"cuda", "CUDA", "GGML_CUDA"},
    {"metal", "MTL", "GGML_METAL"},
    {"vulkan", "Vulkan", "GGML_VULKAN"},
}};

ggml_backend_dev_t first_device(const GpuKind& kind) {
    ggml_backend_reg_t registry = ggml_backend_reg_by_name(std::string(kind.registry).c_str());
    if (registry == nullptr || ggml_backend_reg_dev_count(registry) == 0) return nullptr;
    return ggml_backend_reg_dev_get(registry, 0);
}

ggml_backend_ptr open_device(const std::string& name) {
    if (name == "auto" || name == "cpu") return ggml_backend_ptr(ggml_backend_cpu_init());
    const auto* kind = std::ranges::find(gpu_kinds, name, &GpuKind::name);
    if (kind == gpu_kinds.end()) {
        fail(Fault::argument, "unknown device '", name, "'; use auto, cpu, cuda, vulkan or metal");
    }
    ggml_backend_dev_t device = first_device(*kind);
    if (device == nullptr) {
        fail(Fault::device, "there is no ", name, " device; check the driver, and build with -D",
             kind->build_option, "=ON");
    }
    return ggml_backend_ptr(ggml_backend_dev_init(device, nullptr));
}

const Primitives* choose_primitives(const std::string& name, bool on_cpu) {
    std::string names = "auto";
    if (on_cpu) {
        for (const Primitives* simd : supported_primitives()) {
            if (name == "auto" || name == simd->name) return simd;
            names += join(", ", simd->name);
        }
    }
    if (name == "auto" || name == "portable") return nullptr;
    fail(Fault::argument, "this device has no '", name, "' kernels; use ", names, " or portable");
}

}  // namespace

Backend::Backend(const BackendChoice& choice)
    : backend_(open_device(choice.device)),
      device_(choice.device == "auto" ? "cpu" : choice.device),
      threads_(choice.threads != 0 ? choice.threads : std::min(usable_cores(), max_threads)) {
    if (!backend_) fail(Fault::device, "the ", device_, " device did not start; check its driver");
    if (threads_ < 1 || threads_ > max_threads) {
        fail(Fault::argument, threads_, " threads were asked for; use 1 to ", max_threads);
    }
    simd_ = choice.simd != nullptr ? choice.simd : choose_primitives(choice.kernels, is_cpu());
    if (is_cpu()) ggml_backend_cpu_set_n_threads(get(), is_tuned() ? 1 : threads_);
}

bool Backend::is_cpu() const { return ggml_backend_is_cpu(get()); }

void Backend::compute(ggml_cgraph* graph, KeepGoing keep_going) const {
    const auto should_abort = [](void* ask) { return !(*static_cast<KeepGoing*>(ask))(); };
    if (is_cpu()) {
        ggml_backend_cpu_set_abort_callback(get(), keep_going ? +should_abort : nullptr,
                                            &keep_going);
    }
    const ggml_status status = ggml_backend_graph_compute(get(), graph);
    if (status == GGML_STATUS_ABORTED) fail(Fault::cancelled, "cancelled");
    if (status == GGML_STATUS_ALLOC_FAILED) throw std::bad_alloc();
    if (status != GGML_STATUS_SUCCESS) {
        fail(Fault::compute, "the ", device_, " device failed (", ggml_status_to_string(status),
             ")");
    }
}

}  // namespace adm
