// What a picture may replace. The rules are those of the Python command line.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "picture.h"

namespace adm_run {

// The names in a folder. Refuses one that cannot be written.
std::vector<std::string> names_in(const std::filesystem::path& folder);

// Removes the partial files that killed processes left, if `is_ours` holds of their target's name.
void remove_leftovers(const std::filesystem::path& folder,
                      const std::function<bool(const std::string&)>& is_ours);

struct Guard {
    std::vector<std::string> inputs;  // which are never replaced
    bool overwrite;
    bool in_folder;  // where we make up the names, and replace only the same run's picture

    // Refuses a target that must not get the picture of this record.
    void check(const std::filesystem::path& target, const Record& record) const;
    // The same for a path that the user typed, before the work is done.
    void claim(const std::filesystem::path& target) const;
    // The file appears whole or not at all.
    void save(const std::filesystem::path& target, const Picture& picture,
              const Record& record) const;
};

}  // namespace adm_run
