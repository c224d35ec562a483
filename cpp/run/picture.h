// Pixels and PNG files. They match those of the Python command line.
#pragma once

#include <adm.h>

#include <cstdint>
#include <cstdio>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace adm_run {

using Record = std::map<std::string, std::string>;

struct Picture {
    size_t height;
    size_t width;
    size_t channels;
    std::vector<uint8_t> pixels;  // [height][width][channels]

    Picture(size_t rows, size_t columns, size_t depth)
        : height(rows), width(columns), channels(depth), pixels(rows * columns * depth) {}

    void draw(const Picture& part, size_t x, size_t y);  // with its top left corner there
};

void write_png(FILE* file, const Picture& picture, const Record& record);

struct Input {
    int32_t height = 0;
    int32_t width = 0;
    std::vector<float> planes;  // as the model takes them
    Record record;              // the settings, if we made this picture
};

Input read_condition_png(const std::string& path, const adm_model* model, int32_t channels);

// The settings in a whole PNG of ours, of any size. Empty for any other file.
Record read_record(const std::string& path);

}  // namespace adm_run
