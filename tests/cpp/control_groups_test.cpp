// Limits are read from folders laid out as Linux lays out each version of control groups.
#include "base/control_groups.h"

#include <unistd.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <map>

namespace {

namespace fs = std::filesystem;

bool holds(const char* name, const std::map<fs::path, std::string>& files, double cores,
           double bytes) {
    const fs::path root = fs::temp_directory_path() / ("adm-groups-" + std::to_string(getpid()));
    for (const auto& [path, text] : files) {
        fs::create_directories((root / path).parent_path());
        std::ofstream(root / path) << text << '\n';
    }
    const adm::ControlGroups groups(root, root / "membership");
    const bool right = groups.cores() == cores && groups.memory_bytes() == bytes;
    if (!right)
        std::cout << name << ": " << groups.cores() << ", " << groups.memory_bytes() << '\n';
    fs::remove_all(root);
    return right;
}

}  // namespace

int main() {
    bool right = holds("no groups", {}, INFINITY, INFINITY);
    right &= holds("a version 2 container",
                   {{"membership", "0::/"}, {"cpu.max", "150000 100000"}, {"memory.max", "4096"}},
                   1.5, 4096);
    right &= holds("a version 2 job, limited above its own group",
                   {{"membership", "0::/job:7/step"},
                    {"job:7/memory.max", "8192"},
                    {"job:7/step/memory.max", "max"},
                    {"job:7/step/cpu.max", "max 100000"},
                    {"other/memory.max", "1"}},
                   INFINITY, 8192);
    right &= holds("a version 1 job",
                   {{"membership", "5:cpuset:/set\n4:memory:/job\n1:cpu,cpuacct:/job"},
                    {"memory/memory.limit_in_bytes", "9223372036854771712"},
                    {"memory/job/memory.limit_in_bytes", "2048"},
                    {"cpu/cpu.cfs_quota_us", "-1"},
                    {"cpu/cpu.cfs_period_us", "100000"},
                    {"cpu/job/cpu.cfs_quota_us", "400000"},
                    {"cpu/job/cpu.cfs_period_us", "100000"}},
                   4, 2048);
    right &=
        holds("a version 1 container, which sees its own group as the root",
              {{"membership", "4:memory:/docker/1f"}, {"memory/memory.limit_in_bytes", "1024"}},
              INFINITY, 1024);
    return right ? 0 : 1;
}
