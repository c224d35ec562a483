#include "devices/devices.h"

#include <ggml-cpu.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <string_view>

#include "base/error.h"
#include "base/quiet_ggml.h"
#include "cuda/gpu.h"

namespace adm {
namespace {

struct GpuKind {
    const char* kind;
    const char* registry;
    const char* build_option;
};

constexpr std::array<GpuKind, 3> gpu_kinds{{
    {"cuda", "CUDA", "GGML_CUDA"},
    {"metal", "MTL", "GGML_METAL"},
    {"vulkan", "Vulkan", "GGML_VULKAN"},
}};

#ifdef ADM_GGML_MODULES
// ggml's own search for modules would include the working directory, so it is never asked.
ggml_backend_reg_t cpu_registry() {
    static std::mutex loading;
    const std::scoped_lock lock(loading);
    if (ggml_backend_reg_by_name("CPU") == nullptr &&
        std::string_view(ADM_GGML_MODULES).starts_with('/')) {
        const QuietGgml quiet;
        ggml_backend_load_all_from_path(ADM_GGML_MODULES);
    }
    if (ggml_backend_reg_t registry = ggml_backend_reg_by_name("CPU")) return registry;
    fail(Fault::device, "this ggml's back ends are modules, and the CPU's is not loaded; call ",
         "ggml_backend_load_all first, or build ggml with an absolute GGML_BACKEND_DIR");
}
#else
// Not by its name, which would start every GPU's driver.
ggml_backend_reg_t cpu_registry() {
#ifdef __x86_64__
    if (ggml_cpu_has_avx2() != 0 && !__builtin_cpu_supports("avx2")) {
        fail(Fault::device, "this CPU lacks AVX2; build with -DADM_X86_BASELINE=OFF");
    }
#endif
    return ggml_backend_cpu_reg();
}
#endif

Device cpu_device() {
    ggml_backend_dev_t handle = ggml_backend_reg_dev_get(cpu_registry(), 0);
    return {"cpu", "cpu", ggml_backend_dev_description(handle), handle};
}

std::vector<Device> discover() {
    const Device cpu = cpu_device();
    const QuietGgml quiet;
    std::vector<Device> devices;
    for (const GpuKind& gpu : gpu_kinds) {
        ggml_backend_reg_t registry = ggml_backend_reg_by_name(gpu.registry);
        for (size_t i = 0; registry != nullptr && i < ggml_backend_reg_dev_count(registry); ++i) {
            ggml_backend_dev_t handle = ggml_backend_reg_dev_get(registry, i);
            devices.push_back({gpu.kind, join(gpu.kind, ":", i),
                               ggml_backend_dev_description(handle), handle, static_cast<int>(i)});
        }
    }
    devices.push_back(cpu);
    return devices;
}

}  // namespace

const std::vector<Device>& all_devices() {
    static const std::vector<Device> devices = discover();
    return devices;
}

Device find_device(const std::string& name) {
    if (name == "cpu") return cpu_device();
    std::string present;
    for (const Device& device : all_devices()) {
        if (name == "auto" || name == device.kind || name == device.name) return device;
        present += (present.empty() ? "" : ", ") + device.name;
    }
    const std::string kind = name.substr(0, name.find(':'));
    const auto gpu = std::ranges::find(gpu_kinds, kind, &GpuKind::kind);
    if (gpu == gpu_kinds.end()) {
        fail(Fault::argument, "unknown device '", name, "'; use auto, cpu, cuda, vulkan or metal");
    }
    if (const std::string trouble = cuda::driver_trouble(); kind == "cuda" && !trouble.empty())
        fail(Fault::device, "there is no cuda device, since ", trouble);
    fail(Fault::device, "there is no ", name, " device, only ", present,
         "; check the driver, and build ", "for it with `CMAKE_ARGS=-D", gpu->build_option,
         "=ON pip install .` or `cmake -D", gpu->build_option, "=ON`");
}

}  // namespace adm
