#pragma once

#include <string>

#include "file/gguf_file.h"

namespace adm {

// Refuses a file that has changed since it was written. Call it once every tensor has been read.
// Gives 16 hex digits that stand for the settings and the weights, also for a file of format 1.
std::string verify_checksums(const GgufFile& file);

}  // namespace adm
