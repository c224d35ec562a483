// The limits that a container or a cluster's scheduler puts on this process, under version 1 or 2
// of Linux's control groups. Each is infinite where there is none.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace adm {

class ControlGroups {
public:
    explicit ControlGroups(std::filesystem::path root = "/sys/fs/cgroup",
                           std::filesystem::path membership = "/proc/self/cgroup");

    double cores() const;
    double memory_bytes() const;

private:
    // The process's groups and their ancestors, since a limit on any of them binds it.
    std::vector<std::filesystem::path> folders(const std::string& controller) const;

    std::filesystem::path root_;
    std::filesystem::path membership_;
};

}  // namespace adm
