#include "base/system.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <memory>
#include <new>
#include <string>
#include <thread>
#include <utility>

#include "base/error.h"

namespace adm {
namespace {

namespace fs = std::filesystem;

// Lowers `cores` to the CPU quota of the process's control group, version 1 or 2.
Index within_cpu_quota(Index cores) {
    const auto apply = [&](std::istream& quota_text, std::istream& period_text) {
        Index quota = 0;
        Index period = 0;
        if (quota_text >> quota && period_text >> period && quota > 0 && period > 0) {
            cores = std::min(cores, divide_up(quota, period));
        }
    };
    const fs::path root = "/sys/fs/cgroup";
    std::ifstream quota(root / "cpu/cpu.cfs_quota_us");
    std::ifstream period(root / "cpu/cpu.cfs_period_us");
    apply(quota, period);

    std::ifstream groups("/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        if (!line.starts_with("0::")) continue;
        fs::path group = root;
        for (const fs::path& part : fs::path(line.substr(3))) {
            group /= part.relative_path();
            std::ifstream limit(group / "cpu.max");
            apply(limit, limit);
        }
    }
    return cores;
}

}  // namespace

int usable_cores() {
    Index cores = std::thread::hardware_concurrency();
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
    return static_cast<int>(std::max<Index>(1, within_cpu_quota(cores)));
}

void require_memory(double bytes, std::string_view purpose, std::string_view remedy) {
    const auto installed = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    if (bytes <= installed) return;
    fail(Fault::memory, std::fixed, std::setprecision(1), purpose, " would take ", bytes / 1e9,
         " GB of memory, and this machine has ", installed / 1e9, " GB; ", remedy);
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
