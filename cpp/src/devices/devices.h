#pragma once

#include <ggml-backend.h>

#include <string>
#include <vector>

namespace adm {

struct Device {
    std::string kind;  // cpu, cuda, metal or vulkan
    std::string name;  // the kind, and for a GPU its number: "cuda:0"
    std::string description;
    ggml_backend_dev_t handle;
    int number = 0;  // among those of its kind
};

// The GPUs of the back ends that are linked in, the fastest kind first, and then the CPU. No back
// end is ever loaded from a file.
const std::vector<Device>& all_devices();

// `name` is "auto", a kind or a device's name. One that is absent is refused, never replaced.
Device find_device(const std::string& name);

}  // namespace adm
