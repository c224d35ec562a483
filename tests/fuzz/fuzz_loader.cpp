// Fuzzes the GGUF loader with libFuzzer; see scripts/fuzz.sh. An input is a header. Zeros stand
// for the tensors' data, so that mutations fall where they matter.
#include <adm.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/crc32.h"

// In place of the library's, so that a mutated header passes its checksum. The seeds' are all 0.
uint32_t adm::crc32(std::span<const std::byte> data, uint32_t before) {
    [[maybe_unused]] const volatile std::byte last = data.empty() ? std::byte{} : data.back();
    return before;
}

namespace {

constexpr size_t data_bytes = 200 << 10;  // a damaged header has the loader copy them all
constexpr int64_t most_pixels = 256;      // a valid header can ask for any amount of work

void use(adm_model* model) {
    adm_model_info info{.size = sizeof info};
    adm_model_describe(model, &info);
    const int64_t pixels = int64_t{info.height} * info.width;
    if (pixels == 0 || pixels * info.picture_scale * info.picture_scale > most_pixels) return;
    const std::vector<float> x(pixels * info.channels);
    std::vector<float> out(x.size());
    const int32_t label = 0;
    adm_batch batch{
        .size = sizeof batch,
        .x = {x.data(), 1, info.channels, info.height, info.width},
        .timesteps = x.data(),
        .labels = info.kind == ADM_CLASSIFIER || info.class_count > 0 ? &label : nullptr};
    if (info.kind == ADM_UPSAMPLER) batch.low_res = {x.data(), 1, info.channels, 1, 1};
    adm_gradient(model, &batch, out.data(), out.size());
    adm_vjp(model, &batch, &batch.x, out.data(), out.size());

    adm_sample_options options;
    adm_sample_options_init(&options, sizeof options);
    options.steps = 1;
    options.low_res = batch.low_res;
    const int32_t height = info.height * info.picture_scale;
    const int32_t width = info.width * info.picture_scale;
    const std::vector<float> picture(int64_t{height} * width * info.picture_channels, 1);
    if (info.kind == ADM_INPAINTER) {
        options.task = ADM_INPAINT;
        options.image = {picture.data(), 1, info.picture_channels, height, width};
        options.mask = {picture.data(), 1, 1, height, width};
    }
    out.resize(picture.size());
    adm_sample(model, &options, out.data(), out.size());
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

// Mostly in place, since hardly any header still parses once its bytes have shifted.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
    constexpr size_t window = 8;
    if (seed % 8 == 0 || size <= window) return LLVMFuzzerMutate(data, size, most);
    uint8_t* at = data + seed / 8 % (size - window);
    if (seed % 8 < 4) {
        LLVMFuzzerMutate(at, window, window);
    } else {  // to the next operand, extent or number
        at = std::find_if(at, data + size - 1, [](uint8_t byte) { return byte != 0; });
        *at += std::array{1, -1, 16, -16}[seed % 4];
    }
    return size;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    static std::vector<uint8_t> file(2 * data_bytes);
    if (size > data_bytes) return -1;
    std::copy_n(data, size, file.begin());
    const adm_load_options options{sizeof options, "cpu", size % 2 == 0 ? "auto" : "portable", 1};
    adm_model* model = nullptr;
    if (adm_model_load_memory(file.data(), size + data_bytes, &options, &model) == ADM_OK)
        use(model);
    adm_model_free(model);
    std::fill_n(file.begin(), size, 0);
    return 0;
}
