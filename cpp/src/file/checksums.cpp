#include "file/checksums.h"

#include <algorithm>
#include <iomanip>

#include "base/crc32.h"

namespace adm {
namespace {

constexpr const char* checksums_key = "adm.checksums";

uint32_t crc_of_header(const GgufFile& file) {
    uint32_t crc = file.crc_of_keys("adm.", checksums_key);
    for (const auto& [name, tensor] : file.tensors()) {
        const std::string texts = name + '\0' + ggml_type_name(tensor.type) + '\0';
        std::array<uint32_t, 4> extent{};
        std::ranges::copy(tensor.extent, extent.begin());
        crc = crc32(std::as_bytes(std::span(extent)), crc32(std::as_bytes(std::span(texts)), crc));
    }
    return crc;
}

}  // namespace

std::string verify_checksums(const GgufFile& file) {
    std::vector<std::pair<std::string, uint32_t>> found{{"the header", crc_of_header(file)}};
    for (const auto& [name, tensor] : file.tensors())
        found.emplace_back("the tensor " + name, file.crc_as_read(tensor));

    const std::vector<Index> written = file.integers(checksums_key, 0, UINT32_MAX);
    for (size_t i = 0; i < found.size(); ++i) {
        if (written.size() == found.size() && written[i] == found[i].second) continue;
        fail(Fault::file, file.path(), ": ", found[i].first, " fails its checksum, so the ",
             "file is damaged or was edited; copy it again, or convert the checkpoint again");
    }
    uint64_t summary = 0xCBF29CE484222325;  // FNV-1a, by words
    for (const auto& [part, crc] : found) summary = (summary ^ crc) * 0x100000001B3;
    return join(std::hex, std::setfill('0'), std::setw(16), summary);
}

}  // namespace adm
