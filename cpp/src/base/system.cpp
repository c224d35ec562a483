#include "base/system.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <new>
#include <utility>

#include "base/control_groups.h"
#include "base/error.h"
#include "base/platform.h"

namespace adm {

int usable_cores() {
    const double cores = platform::allowed_cores();
    return static_cast<int>(std::max(1.0, std::min(cores, std::ceil(ControlGroups().cores()))));
}

double memory_limit() {
    return std::min(platform::installed_bytes(), ControlGroups().memory_bytes());
}

double memory_left() { return std::max(0.0, memory_limit() - platform::held_bytes()); }

void require_memory(double bytes, double room, std::string_view purpose, std::string_view remedy) {
    if (bytes <= room) return;
    fail(Fault::memory, std::fixed, std::setprecision(2), purpose, " would take ", bytes / 1e9,
         " GB of memory, and there is room for ", room / 1e9, " GB; ", remedy);
}

Pages::Pages(size_t bytes) : size_(bytes) {
    if (bytes == 0) return;
    data_ = static_cast<std::byte*>(platform::allocate_pages(bytes));
    if (data_ == nullptr) throw std::bad_alloc();
    platform::prefer_huge_pages(data_, bytes);
}

Pages::Pages(Pages&& other) noexcept { *this = std::move(other); }

Pages& Pages::operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
}

Pages::~Pages() {
    if (data_ != nullptr) platform::free_pages(data_, size_);
}

}  // namespace adm
