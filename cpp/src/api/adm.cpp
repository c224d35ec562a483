// The C API: pointers and struct sizes are checked, and no exception gets out.
#include <adm.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "api/bytes.h"
#include "api/options.h"
#include "api/passes.h"
#include "api/plan.h"
#include "api/run.h"
#include "base/system.h"
#include "sampling/noise.h"

namespace {

using adm::fail;
using adm::Fault;

std::string& last_error() { return adm::platform::text_of_thread(0); }
std::string& last_settings() { return adm::platform::text_of_thread(1); }

template <typename Action>
adm_status guarded(Action action) noexcept {
    try {
        action();
        return ADM_OK;
    } catch (const adm::Error& error) {
        static_assert(static_cast<int>(Fault::old_format) + 1 == ADM_ERROR_OLD_FORMAT);
        last_error() = error.what();
        return static_cast<adm_status>(static_cast<int>(error.fault) + 1);
    } catch (const std::bad_alloc&) {
        last_error() = "out of memory; use a smaller batch, image or weight type";
        return ADM_ERROR_MEMORY;
    } catch (const std::exception& error) {
        last_error() = error.what();
        return ADM_ERROR_COMPUTE;
    }
}

template <typename Value>
Value& required(Value* pointer, const char* name) {
    if (pointer == nullptr) fail(Fault::argument, name, " is NULL");
    return *pointer;
}

// The size that a struct had in the first release. Fields are only ever added at its end.
template <typename Struct>
constexpr size_t first_size = sizeof(Struct);
template <>
constexpr size_t first_size<adm_load_options> = offsetof(adm_load_options, precision);
template <>
constexpr size_t first_size<adm_model_info> = offsetof(adm_model_info, checksum);
template <>
constexpr size_t first_size<adm_batch> = offsetof(adm_batch, progress);
template <>
constexpr size_t first_size<adm_sample_plan> = offsetof(adm_sample_plan, eta);
template <>
constexpr size_t first_size<adm_sample_options> = offsetof(adm_sample_options, sigmas);

// A later release's struct starts with ours, but its further fields would be ignored unseen.
template <typename Struct>
size_t size_of(const Struct* pointer, const char* name) {
    const size_t size = required(pointer, name).size;
    if (size >= first_size<Struct> && size <= sizeof(Struct))
        return size - size % alignof(Struct);  // never half of a pointer
    fail(Fault::argument, name, "->size is ", size, ", not ", sizeof(Struct),
         "; set it to the size of the struct in this release's adm.h");
}

// Fields that the caller does not know keep their values in `whole`.
template <typename Struct>
Struct sized(const Struct* pointer, const char* name, Struct whole = {}) {
    std::memcpy(&whole, pointer, size_of(pointer, name));
    return whole;
}

adm_sample_options whole_options(const adm_sample_options* options) {
    return sized(options, "options", adm::default_options());
}

template <typename Struct>
void deliver(Struct value, Struct* pointer, const char* name) {
    value.size = size_of(pointer, name);
    std::memcpy(pointer, &value, value.size);
}

template <typename Item, typename Row, typename Convert>
void list(const std::vector<Item>& items, Row* rows, size_t capacity, size_t* count,
          Convert convert) {
    required(count, "count") = items.size();
    for (size_t i = 0; i < std::min(capacity, items.size()); ++i)
        (&required(rows, "rows"))[i] = convert(items[i]);
}

adm::BackendChoice choice_of(const adm_load_options* options) {
    adm::BackendChoice choice;
    const char* kernels = std::getenv("ADM_KERNELS");  // NOLINT(concurrency-mt-unsafe)
    if (kernels != nullptr && *kernels != '\0') choice.kernels = kernels;
    if (options == nullptr) return choice;
    const adm_load_options given = sized(options, "options");
    choice.threads = given.threads;
    if (given.device != nullptr) choice.device = given.device;
    if (given.kernels != nullptr) choice.kernels = given.kernels;
    if (given.precision != nullptr) choice.precision = given.precision;
    return choice;
}

void load(const adm::GgufFile::Place& place, const adm_load_options* options, adm_model*& model) {
    try {
        model = new adm_model(place, choice_of(options));
    } catch (const std::bad_alloc&) {
        fail(Fault::memory, place.path, ": the model does not fit in the memory that this process ",
             "may use; allow it more, or convert with --type q8_0");
    }
}

}  // namespace

const char* adm_version(void) { return ADM_VERSION; }

const char* adm_last_error(void) { return last_error().c_str(); }

adm_status adm_list_devices(adm_device* rows, size_t capacity, size_t* count) {
    return guarded([&] {
        list(adm::all_devices(), rows, capacity, count, [](const adm::Device& device) {
            adm_device row{device.name.c_str(), device.description.c_str()};
            ggml_backend_dev_memory(device.handle, &row.free_bytes, &row.total_bytes);
            return row;
        });
    });
}

int32_t adm_default_threads(void) {
    int32_t threads = 1;
    guarded([&] { threads = adm::default_threads(); });
    return threads;
}

const char* adm_cpu_kernels(void) {
    const char* names = "";
    guarded([&] {
        static const std::string supported = adm::cpu_kernels();
        names = supported.c_str();
    });
    return names;
}

adm_status adm_model_load(const char* path, const adm_load_options* options, adm_model** model) {
    return guarded([&] {
        required(model, "model") = nullptr;
        load({&required(path, "path")}, options, *model);
    });
}

adm_status adm_model_load_memory(const void* data, size_t bytes, const adm_load_options* options,
                                 adm_model** model) {
    return guarded([&] {
        required(model, "model") = nullptr;
        const char* name = options != nullptr ? sized(options, "options").name : nullptr;
        if (name == nullptr) name = "the model in memory";
        if (bytes == 0) fail(Fault::file, name, " is empty; pass a GGUF file's bytes");
        const std::byte& first = required(static_cast<const std::byte*>(data), "data");
        load({name, {&first, bytes}}, options, *model);
    });
}

void adm_model_free(adm_model* model) {
    adm::release_spare_blocks();
    // A fork may have caught it halfway through a change.
    if (model != nullptr && !model->running.is_lost_to_fork()) delete model;
}

adm_status adm_model_describe(const adm_model* model, adm_model_info* info) {
    return guarded([&] { deliver(required(model, "model").describe(), info, "info"); });
}

adm_status adm_forward(adm_model* model, const adm_batch* batch, float* out, size_t capacity) {
    return guarded(
        [&] { adm::forward(required(model, "model"), sized(batch, "batch"), {out, capacity}); });
}

adm_status adm_gradient(adm_model* classifier, const adm_batch* batch, float* out,
                        size_t capacity) {
    return guarded([&] {
        adm::gradient(required(classifier, "classifier"), sized(batch, "batch"), {out, capacity});
    });
}

adm_status adm_denoise(adm_model* model, const adm_batch* batch, const double* sigmas, float* out,
                       size_t capacity) {
    return guarded([&] {
        adm::denoise(required(model, "model"), sized(batch, "batch"), sigmas, {out, capacity});
    });
}

adm_status adm_vjp(adm_model* model, const adm_batch* batch, const adm_images* cotangent,
                   float* out, size_t capacity) {
    return guarded([&] {
        adm::vjp(required(model, "model"), sized(batch, "batch"), required(cotangent, "cotangent"),
                 {out, capacity});
    });
}

adm_status adm_denoise_vjp(adm_model* model, const adm_batch* batch, const double* sigmas,
                           const adm_images* cotangent, float* out, size_t capacity) {
    return guarded([&] {
        adm::denoise_vjp(required(model, "model"), sized(batch, "batch"), sigmas,
                         required(cotangent, "cotangent"), {out, capacity});
    });
}

adm_status adm_encode(adm_model* model, const adm_batch* batch, float* out, size_t capacity) {
    return guarded([&] {
        adm::recode(required(model, "model"), sized(batch, "batch"), true, {out, capacity});
    });
}

adm_status adm_decode(adm_model* model, const adm_batch* batch, float* out, size_t capacity) {
    return guarded([&] {
        adm::recode(required(model, "model"), sized(batch, "batch"), false, {out, capacity});
    });
}

adm_status adm_noise(uint64_t seed, float* out, size_t count) {
    return guarded([&] { adm::Noise(seed).fill({&required(out, "out"), count}); });
}

adm_status adm_profile(adm_model* model, adm_timing* rows, size_t capacity, size_t* count) {
    return guarded([&] {
        const std::scoped_lock lock(required(model, "model").running);
        list(model->latest->timings(), rows, capacity, count, [](const adm::Timing& timing) {
            const auto& [kind, shape, flops, seconds] = timing;
            return adm_timing{kind,
                              static_cast<int32_t>(shape.channels),
                              static_cast<int32_t>(shape.height),
                              static_cast<int32_t>(shape.width),
                              flops,
                              seconds};
        });
    });
}

adm_status adm_to_bytes(const adm_model* model, int32_t meaning, const adm_images* images,
                        int32_t channels, uint8_t* out, size_t capacity) {
    return guarded([&] {
        adm::to_bytes(required(model, "model").config, meaning, required(images, "images"),
                      channels, {out, capacity});
    });
}

adm_status adm_from_bytes(const adm_model* model, int32_t meaning, const adm_pixels* pixels,
                          float* out, size_t capacity) {
    return guarded([&] {
        adm::from_bytes(required(model, "model").config, meaning, required(pixels, "pixels"),
                        {out, capacity});
    });
}

void adm_sample_options_init(adm_sample_options* options, size_t size) {
    guarded([&] {
        adm_sample_options defaults = adm::default_options();
        defaults.size = size;
        std::memcpy(&required(options, "options"), &defaults, std::min(size, sizeof defaults));
    });
}

adm_status adm_list_options(adm_option* rows, size_t capacity, size_t* count) {
    return guarded([&] { list(adm::sample_options(), rows, capacity, count, std::identity{}); });
}

adm_status adm_plan(const adm_model* model, const adm_sample_options* options,
                    adm_sample_plan* plan) {
    return guarded([&] {
        const adm_sample_options whole = whole_options(options);
        const adm::Plan run = adm::plan_run(required(model, "model"), whole);
        adm::require_memory(static_cast<double>(run.images.size()) * sizeof(float),
                            static_cast<double>(SIZE_MAX), "the images", "ask for fewer at a time");
        last_settings() = adm::settings_of(*model, whole, run);
        deliver({.float_count = static_cast<size_t>(run.images.size()),
                 .channels = static_cast<int32_t>(run.images.channels),
                 .height = static_cast<int32_t>(run.images.height),
                 .width = static_cast<int32_t>(run.images.width),
                 .steps = static_cast<int32_t>(run.walk.steps()),
                 .batch_size = static_cast<int32_t>(run.canvas.batch),
                 .class_count = static_cast<int32_t>(run.class_count),
                 .sampler = run.sampler->name,
                 .eta = run.walk.eta,
                 .strength = run.strength,
                 .full_batch_size = static_cast<int32_t>(run.full_batch),
                 .settings = last_settings().c_str(),
                 .work = run.work(),
                 .adds_noise = run.sampler->adds_noise(run.walk.eta),
                 .passes = static_cast<int32_t>(run.passes())},
                plan, "plan");
    });
}

adm_status adm_sample(adm_model* model, const adm_sample_options* options, float* images,
                      size_t capacity) {
    return guarded([&] {
        adm::sample_run(required(model, "model"), whole_options(options), {images, capacity});
    });
}

int32_t adm_label_of_seed(uint64_t seed, int32_t class_count) {
    return adm_label_of_seed_except(seed, class_count, -1);
}

int32_t adm_label_of_seed_except(uint64_t seed, int32_t class_count, int32_t null_class) {
    return class_count > 0 ? adm::label_of_seed(seed, class_count, null_class) : -1;
}
