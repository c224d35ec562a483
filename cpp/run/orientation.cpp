#include "orientation.h"

#include <charconv>
#include <iomanip>
#include <optional>
#include <sstream>

namespace adm_run {
namespace {

constexpr uint32_t orientation_tag = 0x112;

std::optional<int> from_exif(std::string_view exif) {
    constexpr std::string_view prefix("Exif\0\0", 6);
    if (exif.starts_with(prefix)) exif.remove_prefix(prefix.size());
    if (!exif.starts_with("II") && !exif.starts_with("MM")) return std::nullopt;
    const auto number = [&](size_t at, size_t bytes) {  // 0 past the end
        uint32_t value = 0;
        for (size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
            value =
                value << 8 | static_cast<uint8_t>(exif[at + (exif[0] == 'M' ? i : bytes - 1 - i)]);
        return value;
    };
    const size_t directory = number(4, 4);
    for (size_t i = 0; i < number(directory, 2); ++i) {
        const size_t entry = directory + 2 + 12 * i;  // a tag, a type, a count and a value
        const uint32_t type = number(entry + 2, 2);   // 3 is a short, and 4 a long
        if (number(entry, 2) == orientation_tag && (type == 3 || type == 4))
            return number(entry + 8, type == 4 ? 4 : 2);
    }
    return std::nullopt;
}

// A name, a length, and then lines of hex digits.
std::string from_hex_profile(const std::string& text) {
    std::istringstream words(text);
    std::string word;
    std::string bytes;
    words >> word >> word;
    while (words >> std::setw(2) >> word) {
        uint8_t byte = 0;
        std::from_chars(word.data(), word.data() + word.size(), byte, 16);
        bytes += static_cast<char>(byte);
    }
    return bytes;
}

int from_xmp(std::string_view xmp) {
    for (const std::string_view key : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
        const size_t at = xmp.find(key);
        if (at != std::string_view::npos && at + key.size() < xmp.size())
            return xmp[at + key.size()] - '0';
    }
    return 1;
}

}  // namespace

int orientation_of(std::string_view exif_chunk, const Record& texts) {
    const auto text = [&](const char* key) { return texts.contains(key) ? texts.at(key) : ""; };
    const std::string profile = from_hex_profile(text("Raw profile type exif"));
    const int found = from_exif(exif_chunk.empty() ? profile : exif_chunk)
                          .value_or(from_xmp(text("XML:com.adobe.xmp")));
    return found >= 1 && found <= 8 ? found : 1;
}

Input upright(const Input& stored, int orientation) {
    const bool transposed = orientation > 4;
    const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool mirrors_rows =
        orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    Input seen = stored;
    if (transposed) std::swap(seen.height, seen.width);
    const size_t height = stored.height;
    const size_t width = stored.width;
    for (size_t i = 0; i < stored.planes.size(); ++i) {
        const size_t pixel = i % (height * width);
        const size_t y = mirrors_rows ? height - 1 - pixel / width : pixel / width;
        const size_t x = mirrors_columns ? width - 1 - pixel % width : pixel % width;
        seen.planes[i - pixel + (transposed ? x * height + y : y * width + x)] = stored.planes[i];
    }
    return seen;
}

}  // namespace adm_run
