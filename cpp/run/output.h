#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "picture.h"

namespace adm_run {

// Whether `-o` names a folder of PNGs rather than one grid. Refuses any other kind.
bool names_folder(const std::string& output);

// Refuses, before the work is done, a target that cannot or must not be written.
void check_target(const std::filesystem::path& target, const std::vector<std::string>& inputs);

// The file appears whole or not at all.
void save(const std::filesystem::path& target, const Picture& picture, const Record& record);

}  // namespace adm_run
