#include "base/system.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include "base/control_groups.h"
#include "base/error.h"

namespace adm {
namespace {

double page_bytes() { return static_cast<double>(sysconf(_SC_PAGESIZE)); }

}  // namespace

int usable_cores() {
    double cores = std::thread::hardware_concurrency();
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
    return static_cast<int>(std::max(1.0, std::min(cores, std::ceil(ControlGroups().cores()))));
}

double memory_limit() {
    const double installed = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * page_bytes();
    return std::min(installed, ControlGroups().memory_bytes());
}

double memory_left() {
    double mapped = 0;
    double resident = 0;
    double of_files = 0;  // which the kernel can drop
    std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
    return std::max(0.0, memory_limit() - (resident - of_files) * page_bytes());
}

void require_memory(double bytes, double room, std::string_view purpose, std::string_view remedy) {
    if (bytes <= room) return;
    fail(Fault::memory, std::fixed, std::setprecision(2), purpose, " would take ", bytes / 1e9,
         " GB of memory, and there is room for ", room / 1e9, " GB; ", remedy);
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr size_t huge_page = size_t{2} << 20;
    if (std::align(huge_page, huge_page, memory, bytes) != nullptr) {
        madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
    }
#endif
}

Pages::Pages(size_t bytes) : size_(bytes) {
    if (bytes == 0) return;
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    prefer_huge_pages(memory, bytes);
    data_ = static_cast<std::byte*>(memory);
}

Pages::Pages(Pages&& other) noexcept { *this = std::move(other); }

Pages& Pages::operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
}

Pages::~Pages() {
    if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace adm
