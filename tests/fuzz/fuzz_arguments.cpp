// Fuzzes the C API's arguments with libFuzzer, on the models in the folder ADM_FUZZ_MODELS. Each
// buffer is exactly as large as the call says, so that AddressSanitizer sees any overrun.
#include <adm.h>
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <limits>
#include <set>
#include <string>
#include <vector>

namespace {

constexpr size_t most_floats = 4096;  // a valid call can ask for any amount of work
constexpr int32_t most_images = 64;

std::vector<adm_model*> load_models() {
    const std::filesystem::directory_iterator folder(std::getenv("ADM_FUZZ_MODELS"));
    std::vector<adm_model*> models{nullptr};
    for (const auto& path : std::set<std::filesystem::path>(begin(folder), end(folder))) {
        for (const char* kernels : {"auto", "portable"}) {
            const adm_load_options options{sizeof options, "cpu", kernels, 1};
            if (adm_model_load(path.c_str(), &options, &models.emplace_back()) != ADM_OK) abort();
        }
    }
    return models;
}

// Values that are mostly plausible, so that calls get past the first checks.
class Arguments {
public:
    Arguments(const uint8_t* data, size_t size) : bytes_(data, size) {}

    bool seldom() { return bytes_.ConsumeIntegral<uint8_t>() >= 240; }
    bool either() { return bytes_.ConsumeBool(); }

    int32_t whole(int32_t least, int32_t most) {
        return seldom() ? bytes_.ConsumeIntegral<int32_t>()
                        : bytes_.ConsumeIntegralInRange(least, most);
    }

    double real() {
        using Limits = std::numeric_limits<double>;
        if (!seldom()) return bytes_.ConsumeIntegralInRange(0, 4) / 4.0;
        return bytes_.PickValueInArray({-1.0, 1e30, Limits::denorm_min(), Limits::max(),
                                        Limits::infinity(), Limits::quiet_NaN()});
    }

    double real_or_unset() { return either() ? real() : std::numeric_limits<double>::quiet_NaN(); }

    // Mostly falling.
    const double* reals(int32_t count) {
        std::vector<double>& values = reals_.emplace_back(std::max(count, 1));
        for (int32_t i = 0; i < count; ++i) values[i] = count - i + real();
        return values.data();
    }

    adm_reals sigmas() {
        const int32_t count = std::min(whole(1, 3), most_images);
        return either() ? adm_reals{reals(count), count} : adm_reals{};
    }

    adm_model* model() {
        static const auto& models = *new std::vector(load_models());  // reachable to the end
        return models[bytes_.ConsumeIntegralInRange<size_t>(0, models.size() - 1)];
    }

    const char* text() {
        if (!either()) return nullptr;
        if (!seldom())
            return bytes_.PickValueInArray(
                {"ddpm", "ddim", "dpmpp2m", "ipndm", "heun", "ddim2", "1,2"});
        return texts_.emplace_back(bytes_.ConsumeRandomLengthString(24)).c_str();
    }

    const float* floats(size_t count) {
        return floats_.emplace_back(count, static_cast<float>(real())).data();
    }

    const int32_t* labels(int32_t count) {
        if (!either() || count > most_images) return nullptr;
        return labels_.emplace_back(std::max(count, 1), whole(0, 2)).data();
    }

    adm_images images() {
        if (!either()) return {};
        adm_images made{nullptr, whole(1, 2), whole(1, 3), whole(1, 8), whole(1, 8)};
        const double size = 1.0 * made.count * made.channels * made.height * made.width;
        const bool impossible =
            std::min({made.count, made.channels, made.height, made.width}) < 1 ||
            std::max({made.channels, made.height, made.width}) > 8192;
        if (impossible || size <= most_floats)
            made.data = floats(impossible ? 1 : static_cast<size_t>(size));
        return made;
    }

private:
    FuzzedDataProvider bytes_;
    std::deque<std::string> texts_;
    std::deque<std::vector<float>> floats_;
    std::deque<std::vector<double>> reals_;
    std::deque<std::vector<int32_t>> labels_;
};

void pass(Arguments& any) {
    adm_model* model = any.model();
    adm_batch batch{.size = sizeof batch, .x = any.images(), .low_res = any.images()};
    const bool is_small = batch.x.count <= most_images;
    if (is_small) batch.timesteps = any.floats(std::max(batch.x.count, 1));
    const double* sigmas = is_small ? any.reals(batch.x.count) : nullptr;
    const adm_images cotangent = any.seldom() ? any.images() : batch.x;
    batch.labels = any.labels(batch.x.count);
    std::vector<float> out(most_floats >> std::clamp(any.whole(0, 6), 0, 13));
    if (any.either()) adm_forward(model, &batch, out.data(), out.size());
    if (any.either()) adm_gradient(model, &batch, out.data(), out.size());
    if (any.either()) adm_vjp(model, &batch, &cotangent, out.data(), out.size());
    if (any.either()) adm_denoise(model, &batch, sigmas, out.data(), out.size());
    if (any.either()) adm_denoise_vjp(model, &batch, sigmas, &cotangent, out.data(), out.size());

    std::vector<adm_timing> rows(any.either() ? 3 : 0);
    size_t count = 0;
    adm_profile(model, rows.data(), rows.size(), &count);
}

void sample(Arguments& any) {
    adm_model* model = any.model();
    adm_sample_options options{.size = sizeof options,
                               .num_samples = any.whole(1, 3),
                               .seed = static_cast<uint64_t>(any.whole(0, 1)),
                               .sampler = any.text(),
                               .steps = any.whole(0, 4),
                               .respacing = any.text(),
                               .eta = any.real_or_unset(),
                               .height = any.whole(0, 8),
                               .width = any.whole(0, 8),
                               .batch_size = any.whole(0, 3),
                               .classifier = any.model(),
                               .classifier_scale = any.real(),
                               .low_res = any.images(),
                               .task = any.whole(ADM_GENERATE, ADM_DEBLUR),
                               .image = any.images(),
                               .mask = any.images(),
                               .factor = any.whole(1, 3),
                               .resample = any.whole(1, 2),
                               .noise_level = any.real_or_unset(),
                               .strength = any.real_or_unset(),
                               .sigmas = any.sigmas(),
                               .kernel = any.images(),
                               .blur = any.real()};
    options.labels = any.labels(options.num_samples);
    options.progress = [](int64_t done, int64_t /*total*/, void* /*user*/) { return done < 6; };
    adm_sample_plan plan{.size = sizeof plan};
    if (adm_plan(model, &options, &plan) != ADM_OK || plan.float_count > most_floats) return;
    std::vector<float> images(plan.float_count);
    const std::vector<int32_t> labels(options.num_samples);
    if (plan.class_count > 0 && options.labels == nullptr && options.task != ADM_GENERATE)
        options.labels = labels.data();
    // What the plan accepts, the run must not refuse.
    if (adm_sample(model, &options, images.data(), images.size()) == ADM_ERROR_ARGUMENT) abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    Arguments any(data, size);
    (any.either() ? sample : pass)(any);
    return 0;
}
