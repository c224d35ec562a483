// The cores and the memory that the library may use.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/shape.h"

namespace adm {

// The cores that this process may use, after its affinity mask and its container's CPU quota.
int usable_cores();

// The bytes that this process may hold: the machine's, or fewer in a container or a cluster's job.
double memory_limit();
// The same, less what it holds now.
double memory_left();

// Refuses an allocation that the kernel would grant and then kill the process for touching.
void require_memory(double bytes, double room, std::string_view purpose, std::string_view remedy);

// Zeroed, page-aligned memory.
class Pages {
public:
    Pages() = default;
    explicit Pages(size_t bytes);
    Pages(Pages&& other) noexcept;
    Pages& operator=(Pages&& other) noexcept;
    ~Pages();

    std::byte* data() const { return data_; }
    size_t size() const { return size_; }

private:
    std::byte* data_ = nullptr;
    size_t size_ = 0;
};

}  // namespace adm
