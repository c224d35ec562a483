#include "job.h"

#include <zlib.h>

#include <charconv>
#include <filesystem>

#include "base/platform.h"
#include "terminal.h"

namespace adm_run {
namespace {

constexpr int32_t max_samples = 10'000'000;

std::string listed(std::span<const int32_t> labels, const char* separator) {
    std::string text;
    for (const int32_t label : labels)
        text += (text.empty() ? "" : separator) + std::to_string(label);
    return text;
}

}  // namespace

Job::Job(const Arguments& arguments)
    : a_(arguments),
      model_(load(a_.model)),
      classifier_(a_.has("--classifier") ? load(a_.classifier) : Model(nullptr, adm_model_free)) {
    if (!a_.has("--num-samples") && !classes_.empty())
        count_ = static_cast<int32_t>(classes_.size());
    if (count_ > max_samples) {
        throw std::runtime_error(join(count_, " samples are past the limit of ", max_samples,
                                      " for one run; make several runs, from different seeds"));
    }
    if (options_.seed + (count_ - 1) < options_.seed)
        throw std::runtime_error("the last image's seed would be past 2^64; start lower");
    check(adm_model_describe(model_.get(), &info_));
    if (*info_.note != '\0' && !a_.has("--quiet")) say(join("note: ", info_.note));
    options_.classifier = classifier_.get();
    if (a_.has("--condition") || a_.has("--low-res")) read_condition();
    make_plan();
    if (info_.kind == ADM_UNET && !a_.has("--quiet") &&
        int64_t{plan_.height} * plan_.width >
            int64_t{3} * info_.height * info_.width * info_.picture_scale * info_.picture_scale) {
        say(join("note: the model was trained at ", info_.width * info_.picture_scale, "x",
                 info_.height * info_.picture_scale,
                 ", and far above that gives texture rather than pictures"));
    }
}

Job::Model Job::load(const std::string& path) const {
    adm_model* model = nullptr;
    check(adm_model_load(path.c_str(), &a_.loading, &model));
    return {model, adm_model_free};
}

void Job::read_condition() {
    const int32_t channels = info_.condition_channels;
    if (channels != 1 && channels != 3) {
        throw std::runtime_error(channels == 0
                                     ? a_.model + ": the model has no condition; leave that out"
                                     : join(a_.condition, ": the model takes ", channels,
                                            " channels; give `adm sample` an .npy array of them"));
    }
    condition_ = read_condition_png(a_.condition, model_.get(), channels);
    (info_.kind == ADM_UPSAMPLER ? options_.low_res : options_.condition) = {
        condition_.planes.data(), 1, channels, condition_.height, condition_.width};
    const std::span bytes = std::as_bytes(std::span(condition_.planes));
    const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    settings_["input_checksum"] = join(std::hex, std::setw(8), std::setfill('0'), crc);
    const std::string& recorded = condition_.record["class"];
    int32_t label = 0;
    const auto [end, error] =
        std::from_chars(recorded.data(), recorded.data() + recorded.size(), label);
    const bool wanted = classes_.empty() && (info_.class_count > 0 || classifier_);
    if (wanted && error == std::errc() && *end == '\0') classes_ = {label};
}

void Job::make_plan() {
    adm_sample_options one = options_;
    one.num_samples = 1;
    check(adm_plan(model_.get(), &one, &plan_));
    for (const int32_t& label : classes_) {
        one.labels = &label;
        check(adm_plan(model_.get(), &one, &plan_));
    }
    options_.num_samples = std::min(count_, plan_.full_batch_size);
    check(adm_plan(model_.get(), &options_, &plan_));
    std::istringstream lines(plan_.settings);
    for (std::string name; std::getline(lines, name, '=');) std::getline(lines, settings_[name]);
    // Without their folders, which may be private.
    settings_["model"] = adm::platform::text_of(adm::platform::path_of(a_.model).filename());
    if (classifier_)
        settings_["classifier"] =
            adm::platform::text_of(adm::platform::path_of(a_.classifier).filename());
}

std::vector<int32_t> Job::labels(int32_t first, int32_t count) const {
    std::vector<int32_t> chosen;
    for (int32_t i = first; plan_.class_count > 0 && i < first + count; ++i) {
        chosen.push_back(
            classes_.empty()
                ? adm_label_of_seed_except(options_.seed + i, plan_.class_count, info_.null_class)
                : classes_[i % classes_.size()]);
    }
    return chosen;
}

Record Job::record(int32_t first, int32_t count) const {
    Record record = settings_;
    record["seed"] = join(options_.seed + first);
    if (plan_.class_count > 0) record["class"] = listed(labels(first, count), ",");
    return record;
}

void Job::sample(const std::set<int32_t>& finished, const Take& take) const {
    ProgressLine line((count_ - std::ssize(finished)) * (plan_.work / plan_.batch_size),
                      a_.has("--quiet"));
    const size_t size = plan_.float_count / plan_.batch_size;
    // Untouched, so that a refusal comes at once.
    const auto images = std::make_unique_for_overwrite<float[]>(plan_.float_count);
    adm_sample_options batch = options_;
    batch.progress = ProgressLine::report;
    batch.user = &line;
    for (int32_t first = 0; first < count_; first += std::max(batch.num_samples, 1)) {
        const auto next_finished = finished.lower_bound(first);
        const int32_t end = next_finished == finished.end() ? count_ : *next_finished;
        batch.num_samples = std::min(plan_.batch_size, end - first);
        if (batch.num_samples == 0) continue;
        batch.seed = options_.seed + first;
        const std::vector<int32_t> chosen = labels(first, batch.num_samples);
        batch.labels = chosen.empty() ? nullptr : chosen.data();
        check(adm_sample(model_.get(), &batch, images.get(), plan_.float_count));
        line.finish_batch();
        for (int32_t i = 0; i < batch.num_samples; ++i) {
            const adm_images image{&images[i * size], 1, plan_.channels, plan_.height, plan_.width};
            Picture picture(plan_.height, plan_.width, plan_.channels);
            check(adm_to_bytes(model_.get(), ADM_SAMPLE, &image, plan_.channels,
                               picture.pixels.data(), size));
            take(first + i, picture);
        }
    }
}

void Job::summarise(double seconds) const {
    constexpr int32_t shown = 64;
    if (plan_.class_count > 0 && a_.classes.empty()) {
        say(join("classes, from ", classes_.empty() ? "the seeds: " : "the input: ",
                 listed(labels(0, std::min(count_, shown)), ", "),
                 count_ > shown ? " and more" : ""));
    }
    if (info_.fitted_passes > 0 && options_.sampler == nullptr &&
        std::string_view(plan_.sampler) != "fitted")
        say("the fitted sampler is for another size, steps or guidance, so the usual one ran");
    say(join("wrote ", a_.output, ": ", count_, count_ == 1 ? " image of " : " images of ",
             plan_.width, "x", plan_.height, ", from seed ", options_.seed, ", ", plan_.steps, " ",
             plan_.sampler, " steps, ", std::fixed, std::setprecision(1), seconds, " s on ",
             info_.device, " (", info_.kernels, ")"));
}

}  // namespace adm_run
