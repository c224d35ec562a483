#include "api/bytes.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace adm {
namespace {

struct Scale {
    Index channels;
    float middle;
    float radius;
    bool rounds;
};

Scale scale_of(const ModelConfig& config, int32_t meaning) {
    const auto scale = [](Index channels, const DataRange& range, bool rounds) {
        return Scale{channels, static_cast<float>(range.middle()),
                     static_cast<float>(range.radius()), rounds};
    };
    switch (meaning) {
        case ADM_SAMPLE:
            return scale(config.picture_channels(), {}, config.rounds);
        case ADM_PICTURE:
            return scale(config.picture_channels(), {}, true);
        case ADM_STATE:
            if (config.decoder)
                fail(Fault::argument, "a latent is no picture; pass it through adm_decode first");
            return scale(config.image.channels, config.range, config.rounds);
        case ADM_CONDITION:
            if (config.condition_channels() == 0)
                fail(Fault::argument, "the model has no condition; leave that out");
            return scale(config.condition_channels(), config.condition_range, true);
        case ADM_MASK:
            return scale(1, {0, 1}, true);
        default:
            fail(Fault::argument, "the meaning is ", meaning, "; use an adm_meaning");
    }
}

// The values of a pixel that are not alpha.
Index colours_of(Index channels, Index planes) {
    if (channels == planes) return channels;
    if ((planes == 1 || planes == 3) && channels >= 1 && channels <= 4) return channels < 3 ? 1 : 3;
    fail(Fault::argument, "a pixel of ", channels, " values does not fit the model's ", planes,
         " channels; use as many");
}

Shape checked(const void* data, const Shape& shape) {
    const double pixels = static_cast<double>(shape.batch) * static_cast<double>(shape.pixels());
    if (data != nullptr && std::min({shape.batch, shape.height, shape.width}) >= 1 &&
        pixels <= INT32_MAX)
        return shape;
    fail(Fault::argument, shape.batch, " images of ", shape.width, "x", shape.height,
         " were given; pass the data of 1 to ", INT32_MAX, " pixels");
}

float level_at(const adm_pixels& pixels, Index index) {
    const auto* bytes = static_cast<const uint8_t*>(pixels.data);
    if (!pixels.is_deep) return bytes[index];
    uint16_t deep = 0;
    std::memcpy(&deep, bytes + 2 * index, sizeof deep);
    return deep;
}

}  // namespace

void to_bytes(const ModelConfig& config, int32_t meaning, const adm_images& images,
              int32_t channels, std::span<uint8_t> out) {
    const auto [planes, middle, radius, rounds] = scale_of(config, meaning);
    const Shape shape = checked(images.data, {images.count, images.height, images.width, channels});
    const Index colours = colours_of(channels, planes);
    if (images.channels != planes || colours < planes) {
        fail(Fault::argument, "images of ", images.channels, " channels were given for pixels of ",
             channels, " bytes; both need the model's ", planes);
    }
    if (out.data() == nullptr || std::cmp_less(out.size(), shape.size()))
        fail(Fault::argument, "the output needs room for ", shape.size(), " bytes");
    const float half_level = rounds ? 0.5F / 127.5F : 0;
    for (Index pixel = 0; pixel < shape.batch * shape.pixels(); ++pixel) {
        const float* first =
            images.data + pixel + pixel / shape.pixels() * (planes - 1) * shape.pixels();
        for (Index c = 0; c < colours; ++c) {
            const float value = (first[c % planes * shape.pixels()] - middle) / radius + half_level;
            const float level = std::max(0.0F, (value + 1) * 127.5F);  // also for a NaN
            out[pixel * channels + c] = static_cast<uint8_t>(std::min(level, 255.0F));
        }
        if (channels > colours) out[pixel * channels + colours] = 255;
    }
}

void from_bytes(const ModelConfig& config, int32_t meaning, const adm_pixels& pixels,
                std::span<float> out) {
    const auto [planes, middle, radius, rounds] = scale_of(config, meaning);
    const Shape shape = checked(pixels.data, {pixels.count, pixels.height, pixels.width, planes});
    if (meaning == ADM_MASK &&
        pixels.channels != 1)  // some mark a hole by alpha, and some the rest
        fail(Fault::argument, "a mask has one value for each pixel; make it white in the hole");
    const Index colours = colours_of(pixels.channels, planes);
    require_capacity(out, shape.size());
    const float white = pixels.is_deep ? 65535 : 255;
    for (Index pixel = 0; pixel < shape.batch * shape.pixels(); ++pixel) {
        const Index at = pixel * pixels.channels;
        const float clear =
            pixels.channels > colours ? 1 - level_at(pixels, at + colours) / white : 0;
        for (Index c = planes; c < colours; ++c) {
            if (level_at(pixels, at + c) == level_at(pixels, at)) continue;
            fail(Fault::argument, "the picture's colours do not fit the model's 1 channel; give ",
                 "a grey model a grey picture");
        }
        float* first = &out[pixel + pixel / shape.pixels() * (planes - 1) * shape.pixels()];
        for (Index c = 0; c < planes; ++c) {
            const float value = level_at(pixels, at + c % colours) / (white / 2) - 1;
            first[c * shape.pixels()] = (value + (1 - value) * clear) * radius + middle;
        }
    }
}

}  // namespace adm
