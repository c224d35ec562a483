// adm.h for JavaScript: it copies values in and out, and worker.js is its only caller.
#include <adm.h>
#include <emscripten/bind.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace {

using emscripten::val;

constexpr int32_t rgba = 4;

struct Refusal {
    adm_status status;
    std::string message;
};

void check(adm_status status) {
    if (status != ADM_OK) throw Refusal{status, adm_last_error()};
}

void require(bool holds, const std::string& name, const char* what) {
    if (!holds) throw Refusal{ADM_ERROR_ARGUMENT, name + " must be " + what};
}

// An error that JavaScript threw would skip our destructors, so a failure is an answer too.
val answer(auto action) {
    val reply = val::object();
    Refusal refusal{ADM_ERROR_MEMORY,
                    "WebAssembly is out of memory; use a smaller model or picture, or fewer"};
    try {
        reply.set("value", action());
        return reply;
    } catch (const Refusal& own) {
        refusal = own;
    } catch (const std::bad_alloc&) {
    } catch (const std::length_error&) {
    }
    reply.set("status", static_cast<int>(refusal.status));
    reply.set("message", refusal.message);
    return reply;
}

template <typename Value>
val view_of(std::span<Value> values) {
    return val(emscripten::typed_memory_view(values.size(), values.data()));
}

bool is_given(const val& value) { return !value.isUndefined() && !value.isNull(); }
bool is_a(const val& value, const char* type) { return value.instanceof(val::global(type)); }

double real(const val& value, const std::string& name) {
    require(value.isNumber() && std::isfinite(value.as<double>()), name, "a finite number");
    return value.as<double>();
}

int32_t whole(const val& value, const std::string& name) {
    const double number = real(value, name);
    require(number == std::trunc(number) && std::abs(number) <= INT32_MAX, name, "a whole number");
    return static_cast<int32_t>(number);
}

uint64_t seed(const val& value, const std::string& name) {
    const val big = val::global("BigInt");
    const bool is_whole =
        value.typeOf() == val("bigint") || val::global("Number").call<bool>("isSafeInteger", value);
    require(is_whole && big.call<val>("asUintN", 64, big(value)).strictlyEquals(big(value)), name,
            "a whole number from 0, and a BigInt from 2^53 to 2^64");
    return big(value).as<uint64_t>();
}

std::string text(const val& value, const std::string& name) {
    require(value.isString(), name, "a string");
    return value.as<std::string>();
}

// An array, or one number that stands for `count`.
template <typename Read>
auto numbers(const val& value, const std::string& name, Read read, size_t count = 1) {
    if (value.isNumber()) return std::vector(count, read(value, name));
    require(value["length"].isNumber(), name, "a number or an array");
    std::vector<decltype(read(value, name))> all(value["length"].as<size_t>());
    for (size_t i = 0; i < all.size(); ++i) all[i] = read(value[i], name);
    return all;
}

template <typename Value>
std::vector<Value> copy_of(const val& array) {
    std::vector<Value> copy(array["length"].as<size_t>());
    view_of(std::span(copy)).template call<void>("set", array);
    return copy;
}

const std::vector<adm_option>& option_table() {
    static const std::vector<adm_option> table = [] {
        size_t count = 0;
        check(adm_list_options(nullptr, 0, &count));
        std::vector<adm_option> rows(count);
        check(adm_list_options(rows.data(), count, &count));
        return rows;
    }();
    return table;
}

int32_t choice(const adm_option& row, const val& value) {
    const auto place =
        val(row.choices).call<val>("split", val(",")).call<int32_t>("indexOf", value);
    require(place >= 0, row.name, (std::string("one of ") + row.choices).c_str());
    return place;
}

class Model {
public:
    // Room for a file, which the caller fills before `load`.
    val reserve(double bytes) {
        return answer([&] {
            if (bytes > PTRDIFF_MAX) throw std::bad_alloc();
            file_bytes_ = static_cast<size_t>(bytes);
            file_ = std::make_unique_for_overwrite<uint8_t[]>(file_bytes_);
            return view_of(std::span(file_.get(), file_bytes_));
        });
    }

    // The first is the model, and a second its classifier.
    val load(const std::string& name, const val& threads, const val& precision) {
        return answer([&] {
            const auto file = std::move(file_);
            const std::string mode = is_given(precision) ? text(precision, "precision") : "";
            const adm_load_options options{.size = sizeof options,
                                           .threads = whole(threads, "threads"),
                                           .precision = mode.c_str(),
                                           .name = name.c_str()};
            adm_model* loaded = nullptr;
            check(adm_model_load_memory(file.get(), file_bytes_, &options, &loaded));
            (model_ != nullptr ? classifier_ : model_) = loaded;
            check(adm_model_describe(model_, &info_));
            return info();
        });
    }

    val plan(const val& given) {
        return answer([&] {
            const adm_sample_plan plan = plan_of(options_of(given));
            val found = val::object();
            found.set("width", plan.width);
            found.set("height", plan.height);
            found.set("sampler", plan.sampler);
            found.set("steps", plan.steps);
            found.set("passes", plan.passes);
            found.set("class_count", plan.class_count);
            return found;
        });
    }

    // `progress(done, total)` says whether to go on. `preview(pictures, first)` may be undefined.
    val sample(const val& given, const val& progress, const val& preview) {
        return answer([&] {
            adm_sample_options options = options_of(given);
            // A callback makes a restoration sample the whole picture, which changes its result.
            require(!is_given(preview) || options.task == ADM_GENERATE, "onPreview",
                    "left out of a restoration");
            Run run{this, progress, preview, plan_of(options)};
            options.user = &run;
            options.progress = Run::report;
            options.callback = is_given(preview) && !info_.is_latent ? Run::show : nullptr;
            const adm_sample_plan& plan = run.plan;
            std::vector<float> floats(plan.float_count);
            check(adm_sample(model_, &options, floats.data(), floats.size()));
            val made = pictures(
                options.task == ADM_GENERATE ? ADM_SAMPLE : ADM_PICTURE,
                {floats.data(), options.num_samples, plan.channels, plan.height, plan.width}, plan);
            for (int32_t i = 0; plan.class_count > 0 && i < options.num_samples; ++i) {
                made[i].set("label",
                            options.labels != nullptr
                                ? options.labels[i]
                                : adm_label_of_seed_except(options.seed + i, plan.class_count,
                                                           info_.null_class));
            }
            return made;
        });
    }

    val forward(const val& given, const val& progress) {
        return answer([&] {
            held_.clear();
            Run run{this, progress};
            adm_batch batch{.size = sizeof batch,
                            .x = images(given["x"], "x", ADM_STATE),
                            .progress = Run::report,
                            .user = &run};
            const auto count = batch.x.count;
            const auto times = each(given["timesteps"], "timesteps", real, count);
            batch.timesteps = hold(std::vector<float>(times.begin(), times.end())).data();
            if (is_given(given["labels"]))
                batch.labels = hold(each(given["labels"], "labels", whole, count)).data();
            if (is_given(given["condition"]))
                batch.condition = images(given["condition"], "condition", ADM_CONDITION);
            const double pixels =
                info_.kind == ADM_CLASSIFIER ? 1 : 1.0 * batch.x.height * batch.x.width;
            const double size = pixels * count * info_.out_channels;
            std::vector<float> out(static_cast<size_t>(std::min<double>(size, SIZE_MAX)));
            check(adm_forward(model_, &batch, out.data(), out.size()));
            return val::global("Float32Array").new_(view_of(std::span(out)));
        });
    }

private:
    struct Run {
        const Model* model;
        val progress;
        val preview;
        adm_sample_plan plan;

        static bool report(int64_t done, int64_t total, void* user) {
            const Run& run = *static_cast<Run*>(user);
            return run.progress(static_cast<double>(done), static_cast<double>(total)).as<bool>();
        }

        static bool show(const adm_step* step, void* user) {
            const Run& run = *static_cast<Run*>(user);
            adm_images estimate = step->x;
            estimate.data = step->x0;
            run.preview(run.model->pictures(ADM_STATE, estimate, run.plan), step->first_image);
            return true;
        }
    };

    val info() const {
        static const char* const kinds[]{"unet", "upsampler", "classifier", "conditioned",
                                         "inpainter"};
        val found = val::object();
        found.set("kind", kinds[info_.kind]);
        found.set("width", info_.width * info_.picture_scale);
        found.set("height", info_.height * info_.picture_scale);
        found.set("channels", info_.picture_channels);
        found.set("class_count", info_.class_count);
        found.set("is_latent", info_.is_latent);
        found.set("weight_type", info_.weight_type);
        found.set("precision", info_.precision);
        found.set("checksum", info_.checksum);
        found.set("threads", info_.threads);
        return found;
    }

    // Until the next call.
    template <typename Container>
    const Container& hold(Container values) {
        const auto held = std::make_shared<Container>(std::move(values));
        held_.push_back(held);
        return *held;
    }

    template <typename Read>
    static auto each(const val& value, const std::string& name, Read read, int32_t count)
        -> decltype(numbers(value, name, read)) {
        require(is_given(value), name, "given");
        auto all = numbers(value, name, read, std::max(count, 0));
        require(std::ssize(all) == count, name, "one number, or one for each image");
        return all;
    }

    // Floats go to the library as they are, and pixels through adm_from_bytes.
    adm_images images(const val& given, const std::string& name, adm_meaning meaning) {
        const val data = is_given(given) ? given["data"] : given;
        const bool are_floats = is_a(data, "Float32Array");
        require(are_floats || is_a(data, "Uint8Array") || is_a(data, "Uint8ClampedArray"), name,
                "{ width, height, data }, with bytes or a Float32Array as the data");
        adm_images found{
            .count = is_given(given["count"]) ? whole(given["count"], name + ".count") : 1,
            .height = whole(given["height"], name + ".height"),
            .width = whole(given["width"], name + ".width")};
        const double pixels = 1.0 * found.count * found.height * found.width;
        const double depth = data["length"].as<double>() / pixels;
        require(std::min({found.count, found.height, found.width}) >= 1 && depth >= 1 &&
                    depth == std::trunc(depth),
                name + ".data", "as long as width x height x count, times the channels");
        found.channels = static_cast<int32_t>(depth);
        if (are_floats) {
            found.data = hold(copy_of<float>(data)).data();
            return found;
        }
        const std::vector<uint8_t> bytes = copy_of<uint8_t>(data);
        const adm_pixels stored{bytes.data(), found.count, found.channels, found.height,
                                found.width};
        found.channels = meaning == ADM_MASK        ? 1
                         : meaning == ADM_CONDITION ? info_.condition_channels
                                                    : info_.picture_channels;
        std::vector<float> floats(
            static_cast<size_t>(std::min<double>(pixels * found.channels, SIZE_MAX)));
        check(adm_from_bytes(model_, meaning, &stored, floats.data(), floats.size()));
        found.data = hold(std::move(floats)).data();
        return found;
    }

    // As ImageData holds them, and without the padding of an estimate.
    val pictures(adm_meaning meaning, adm_images floats, const adm_sample_plan& plan) const {
        const int32_t count = std::exchange(floats.count, 1);
        const size_t pixels = static_cast<size_t>(floats.height) * floats.width;
        const size_t row = static_cast<size_t>(plan.width) * rgba;
        std::vector<uint8_t> bytes(pixels * rgba);
        val all = val::array();
        for (int32_t i = 0; i < count; ++i, floats.data += pixels * floats.channels) {
            check(adm_to_bytes(model_, meaning, &floats, rgba, bytes.data(), bytes.size()));
            for (size_t y = 0; y < static_cast<size_t>(plan.height); ++y)
                std::memmove(&bytes[y * row], &bytes[y * floats.width * rgba], row);
            val picture = val::object();
            picture.set("width", plan.width);
            picture.set("height", plan.height);
            picture.set("data", val::global("Uint8ClampedArray")
                                    .new_(view_of(std::span(bytes).first(plan.height * row))));
            all.call<void>("push", picture);
        }
        return all;
    }

    adm_sample_options options_of(const val& given) {
        held_.clear();
        adm_sample_options options;
        adm_sample_options_init(&options, sizeof options);
        options.classifier = classifier_;
        for (const auto& name : emscripten::vecFromJSArray<std::string>(
                 val::global("Object").call<val>("keys", given))) {
            const auto row = std::ranges::find(option_table(), name, &adm_option::name);
            const std::string_view type = row != option_table().end() ? row->type : "pointer";
            if (type == "pointer" || type == "model")
                throw Refusal{ADM_ERROR_ARGUMENT,
                              "there is no option " + name + "; see index.d.ts"};
            const val value = given[name];
            if (!is_given(value)) continue;
            const auto set = [&](auto field) {
                std::memcpy(reinterpret_cast<char*>(&options) + row->offset, &field, sizeof field);
            };
            if (type == "whole")
                set(row->choices != nullptr ? choice(*row, value) : whole(value, name));
            if (type == "real") set(real(value, name));
            if (type == "seed") set(seed(value, name));
            if (type == "text") set(hold(text(value, name)).c_str());
            if (type == "images") set(images(value, name, meaning_of(name)));
            if (type == "reals") {
                const std::vector<double>& reals = hold(numbers(value, name, real));
                set(adm_reals{reals.data(), static_cast<int32_t>(reals.size())});
            }
        }
        require(options.task != ADM_INVERT, "task", "one that gives pictures");
        if (is_given(given["labels"]))
            options.labels =
                hold(each(given["labels"], "labels", whole, options.num_samples)).data();
        return options;
    }

    static adm_meaning meaning_of(const std::string& option) {
        if (option == "mask" || option == "kernel") return ADM_MASK;  // one plane, from 0 to 1
        return option == "image" ? ADM_PICTURE : ADM_CONDITION;
    }

    adm_sample_plan plan_of(const adm_sample_options& options) const {
        adm_sample_plan plan{.size = sizeof plan};
        check(adm_plan(model_, &options, &plan));
        return plan;
    }

    // Ending the worker frees them.
    adm_model* model_ = nullptr;
    adm_model* classifier_ = nullptr;
    adm_model_info info_{.size = sizeof info_};
    std::unique_ptr<uint8_t[]> file_;
    size_t file_bytes_ = 0;
    std::vector<std::shared_ptr<const void>> held_;
};

}  // namespace

EMSCRIPTEN_BINDINGS(adm) {
    emscripten::class_<Model>("Model")
        .constructor()
        .function("reserve", &Model::reserve)
        .function("load", &Model::load)
        .function("plan", &Model::plan)
        .function("sample", &Model::sample)
        .function("forward", &Model::forward);
}
