#include "base/control_groups.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <utility>

namespace adm {
namespace {

namespace fs = std::filesystem;

// A file says so with "max" or -1, or by its absence.
constexpr double unlimited = std::numeric_limits<double>::infinity();

}  // namespace

ControlGroups::ControlGroups(fs::path root, fs::path membership)
    : root_(std::move(root)), membership_(std::move(membership)) {}

std::vector<fs::path> ControlGroups::folders(const std::string& controller) const {
    std::vector<fs::path> found;
#ifdef __EMSCRIPTEN__  // which is linked with no files at all
    return found;
#endif
    std::ifstream lines(membership_);
    // A line is id:controllers:path, and version 2 names no controllers.
    for (std::string id, names, path; std::getline(lines, id, ':') &&
                                      std::getline(lines, names, ':') &&
                                      std::getline(lines, path);) {
        const bool listed = ("," + names + ",").find("," + controller + ",") != std::string::npos;
        if (!listed && !names.empty()) continue;
        fs::path folder = listed ? root_ / controller : root_;
        for (const fs::path& part : fs::path(path)) found.push_back(folder /= part.relative_path());
    }
    return found;
}

double ControlGroups::cores() const {
    double cores = unlimited;
    const auto apply = [&](std::istream& quota_text, std::istream& period_text) {
        double quota = 0;
        double period = 0;
        if (quota_text >> quota && period_text >> period && quota > 0 && period > 0)
            cores = std::min(cores, quota / period);
    };
    for (const fs::path& folder : folders("cpu")) {
        std::ifstream both(folder / "cpu.max");
        std::ifstream quota(folder / "cpu.cfs_quota_us");
        std::ifstream period(folder / "cpu.cfs_period_us");
        apply(both, both);
        apply(quota, period);
    }
    return cores;
}

double ControlGroups::memory_bytes() const {
    double bytes = unlimited;
    for (const fs::path& folder : folders("memory")) {
        for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
            std::ifstream text(folder / name);
            if (double limit = 0; text >> limit && limit > 0) bytes = std::min(bytes, limit);
        }
    }
    return bytes;
}

}  // namespace adm
