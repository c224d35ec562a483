#include "picture.h"

#include <png.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "base/platform.h"
#include "orientation.h"

namespace adm_run {
namespace {

constexpr const char* software = "adm-gguf";
constexpr size_t max_input_pixels = size_t{1024} * 1024;

// libpng reports failure by longjmp. It may skip no destructor, so `steps` must hold none.
template <typename Steps>
bool attempt(png_structp png, Steps steps) {
    // NOLINTNEXTLINE(cert-err52-cpp, modernize-avoid-setjmp-longjmp)
    if (setjmp(png_jmpbuf(png)) != 0) return false;
    steps();
    return true;
}

void stop(png_structp png, png_const_charp /*message*/) { png_longjmp(png, 1); }
void ignore(png_structp /*png*/, png_const_charp /*message*/) {}

// On Windows libpng may have another C library than we have, and could not use our FILE.
void read_bytes(png_structp png, png_bytep into, size_t count) {
    if (std::fread(into, 1, count, static_cast<FILE*>(png_get_io_ptr(png))) != count) stop(png, "");
}

void write_bytes(png_structp png, png_bytep bytes, size_t count) {
    if (std::fwrite(bytes, 1, count, static_cast<FILE*>(png_get_io_ptr(png))) != count)
        stop(png, "");
}

struct Reader {
    adm::platform::File file;
    png_structp png = nullptr;
    png_infop info = nullptr;

    explicit Reader(const std::string& path)
        : file(adm::platform::open(adm::platform::path_of(path), adm::platform::Access::read)) {
        if (!file) {
            throw std::runtime_error(path + ": cannot be read (" +
                                     std::generic_category().message(errno) + "); check the path");
        }
        png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, stop, ignore);
        info = png_create_info_struct(png);
    }
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

    bool read_header() const {
        return info != nullptr && attempt(png, [&] {
                   png_set_read_fn(png, file.get(), read_bytes);
                   // As it is, since libpng drops one that starts as a JPEG's does.
                   png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS,
                                               reinterpret_cast<png_const_bytep>("eXIf\0acTL"), 2);
                   png_read_info(png, info);
               });
    }

    std::string_view chunk(std::string_view name) const {
        png_unknown_chunkp chunks = nullptr;
        const int count = png_get_unknown_chunks(png, info, &chunks);
        for (const png_unknown_chunk& found : std::span(chunks, count)) {
            if (name == reinterpret_cast<const char*>(found.name))
                return {reinterpret_cast<const char*>(found.data), found.size};
        }
        return {};
    }

    Record texts() const {
        png_textp chunks = nullptr;
        const int count = png_get_text(png, info, &chunks, nullptr);
        Record found;
        for (const png_text& text : std::span(chunks, count)) found[text.key] = text.text;
        return found;
    }

    Record record() const {
        Record found = texts();
        return found["Software"] == software ? found : Record{};
    }
};

std::vector<png_bytep> rows_of(const Picture& picture) {
    std::vector<png_bytep> rows(picture.height);
    auto* first = const_cast<png_bytep>(picture.pixels.data());  // libpng's rows are never const
    for (size_t y = 0; y < rows.size(); ++y) rows[y] = first + y * picture.width * picture.channels;
    return rows;
}

}  // namespace

void Picture::draw(const Picture& part, size_t x, size_t y) {
    const size_t row = part.width * channels;
    for (size_t i = 0; i < part.height; ++i)
        std::copy_n(&part.pixels[i * row], row, &pixels[((y + i) * width + x) * channels]);
}

void write_png(FILE* file, const Picture& picture, const Record& record) {
    Record all = record;
    all["Software"] = software;
    std::vector<png_text> texts;
    for (auto& [key, text] : all) {
        texts.push_back({.compression = PNG_ITXT_COMPRESSION_NONE,
                         .key = const_cast<char*>(key.c_str()),
                         .text = text.data()});
    }
    std::vector<png_bytep> rows = rows_of(picture);
    const int colour = picture.channels == 1 ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_RGB;
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, stop, ignore);
    png_infop info = png_create_info_struct(png);
    const bool written =
        info != nullptr && attempt(png, [&] {
            png_set_write_fn(png, file, write_bytes, [](png_structp /*png*/) {});
            png_set_IHDR(png, info, picture.width, picture.height, 8, colour, PNG_INTERLACE_NONE,
                         PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
            png_set_text(png, info, texts.data(), static_cast<int>(texts.size()));
            png_set_rows(png, info, rows.data());
            png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
        });
    const int cause = errno;
    png_destroy_write_struct(&png, &info);
    if (!written) throw std::system_error(cause, std::generic_category());
}

Input read_condition_png(const std::string& path, const adm_model* model, int32_t channels) {
    const Reader reader(path);
    const auto require = [&](bool is_read) {
        if (is_read) return;
        throw std::runtime_error(
            path + ": it is not a whole PNG file; save it as one, or use `adm sample`");
    };
    require(reader.read_header());
    const bool is_deep_grey = png_get_bit_depth(reader.png, reader.info) == 16 &&
                              png_get_color_type(reader.png, reader.info) == PNG_COLOR_TYPE_GRAY;
    const size_t height = png_get_image_height(reader.png, reader.info);
    const size_t width = png_get_image_width(reader.png, reader.info);
    if (height * width > max_input_pixels) {
        throw std::runtime_error(path + ": it is past the limit of " +
                                 std::to_string(max_input_pixels) + " pixels; crop or shrink it");
    }
    require(attempt(reader.png, [&] {
        png_set_expand(reader.png);
        if (!is_deep_grey) png_set_strip_16(reader.png);  // as Pillow does
        if (std::endian::native == std::endian::little) png_set_swap(reader.png);
        png_set_interlace_handling(reader.png);
        png_read_update_info(reader.png, reader.info);
    }));
    // NOLINTNEXTLINE(misc-const-correctness): written through `rows`
    Picture stored(height, width, png_get_rowbytes(reader.png, reader.info) / width);
    std::vector<png_bytep> rows = rows_of(stored);
    require(attempt(reader.png, [&] { png_read_image(reader.png, rows.data()); }));
    attempt(reader.png, [&] { png_read_end(reader.png, reader.info); });  // EXIF may come last
    const std::string_view frames = reader.chunk("acTL");
    if (!frames.empty() && !frames.starts_with(std::string_view("\0\0\0\1", 4)))
        throw std::runtime_error(path + ": it is an animation; save each frame as a still picture");
    Input input{static_cast<int32_t>(height), static_cast<int32_t>(width),
                std::vector<float>(channels * height * width), reader.record()};
    const adm_pixels pixels{
        stored.pixels.data(), 1,           png_get_channels(reader.png, reader.info),
        input.height,         input.width, is_deep_grey};
    if (adm_from_bytes(model, ADM_CONDITION, &pixels, input.planes.data(), input.planes.size()) !=
        ADM_OK)
        throw std::runtime_error(path + ": " + adm_last_error());
    return upright(input, orientation_of(reader.chunk("eXIf"), reader.texts()));
}

Record read_record(const std::string& path) {
    const Reader reader(path);
    if (!reader.read_header() || reader.record().empty()) return {};
    const bool is_whole = attempt(reader.png, [&] {
        for (size_t y = png_get_image_height(reader.png, reader.info); y > 0; --y)
            png_read_row(reader.png, nullptr, nullptr);
        png_read_end(reader.png, nullptr);
    });
    return is_whole ? reader.record() : Record{};
}

}  // namespace adm_run
