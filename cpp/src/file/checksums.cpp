#include "file/checksums.h"

#include <iomanip>

namespace adm {
namespace {

constexpr const char* key = "adm.checksums";

}  // namespace

std::string verify_checksums(const GgufFile& file) {
    std::vector<std::pair<std::string, uint32_t>> found{
        {"the header", file.crc_of_keys("adm.", key)}};
    for (const auto& [name, tensor] : file.tensors())
        found.emplace_back("the tensor " + name, file.crc_as_read(tensor));

    if (file.has(key) || file.integer("adm.format_version", 1, UINT32_MAX) > 1) {
        const std::vector<Index> written = file.integers(key, 0, UINT32_MAX);
        for (size_t i = 0; i < found.size(); ++i) {
            if (written.size() == found.size() && written[i] == found[i].second) continue;
            fail(Fault::file, file.path(), ": ", found[i].first, " fails its checksum, so the ",
                 "file is damaged or was edited; copy it again, or convert the checkpoint again");
        }
    }
    uint64_t summary = 0xCBF29CE484222325;  // FNV-1a, by words
    for (const auto& [part, crc] : found) summary = (summary ^ crc) * 0x100000001B3;
    return join(std::hex, std::setfill('0'), std::setw(16), summary);
}

}  // namespace adm
