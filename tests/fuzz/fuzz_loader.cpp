// Fuzzes the GGUF loader with libFuzzer; see scripts/fuzz.sh. An input is a
// header. Zeros stand for the tensors' data, so that mutations fall where they matter.
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "api/plan.h"
#include "api/run.h"

namespace {

constexpr size_t data_bytes = 6 << 20;
constexpr adm::Index most_pixels = 256;  // a valid header can ask for any amount of work

void use(adm_model& model) {
    model.describe();
    const adm::Shape& shape = model.config.image;
    if (shape.pixels() == 0 || shape.pixels() > most_pixels) return;
    const std::vector<float> x(shape.size());
    const adm_images image{x.data(), 1, static_cast<int32_t>(shape.channels),
                           static_cast<int32_t>(shape.height), static_cast<int32_t>(shape.width)};
    std::vector<float> out(x.size());
    if (model.config.kind == adm::Kind::classifier) {
        const int32_t label = 0;
        model.gradient({.x = image, .timesteps = x.data(), .labels = &label}, out);
        return;
    }
    adm_sample_options options{.num_samples = 1, .sampler = "ddpm", .steps = 1};
    if (model.config.kind == adm::Kind::upsampler)
        options.low_res = {x.data(), 1, image.channels, 1, 1};
    adm::sample_run(model, options, out);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    static const int file = memfd_create("model", 0);
    if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) < 0 ||
        ftruncate(file, static_cast<off_t>(size + data_bytes)) != 0)
        return -1;
    try {
        adm_model model({adm::join("/proc/self/fd/", file)},
                        {"cpu", size % 2 == 0 ? "auto" : "portable", 1});
        use(model);
    } catch (const adm::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is the right outcome
    }
    return 0;
}
