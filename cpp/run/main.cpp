// adm-run: samples from a GGUF model through the C API alone.
#include <adm.h>
#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iomanip>
#include <memory>
#include <optional>
#include <set>
#include <sstream>
#include <system_error>

#include "arguments.h"
#include "output.h"
#include "terminal.h"

namespace adm_run {
namespace {

namespace fs = std::filesystem;
using ModelHandle = std::unique_ptr<adm_model, decltype(&adm_model_free)>;

constexpr double max_grid_pixels = 1 << 28;
constexpr int32_t max_samples = 10'000'000;

void check(adm_status status) {
    if (status != ADM_OK) throw std::runtime_error(adm_last_error());
}

const char* or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

template <typename... Parts>
std::string text_of(const Parts&... parts) {
    std::ostringstream text;
    ((text << std::setprecision(15)) << ... << parts);
    return text.str();
}

std::string listed(std::span<const int32_t> labels, const char* separator) {
    std::string text;
    for (const int32_t label : labels)
        text += (text.empty() ? "" : separator) + std::to_string(label);
    return text;
}

ModelHandle load(const std::string& path, const Arguments& a) {
    const adm_load_options options{sizeof options, or_null(a.device), or_null(a.kernels),
                                   a.threads};
    adm_model* model = nullptr;
    if (!path.empty()) check(adm_model_load(path.c_str(), &options, &model));
    return {model, adm_model_free};
}

std::string variable(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread runs yet
    return value != nullptr ? value : "";
}

void refuse_mpi() {
    // The shell of `srun --pty` hands its count down to each command typed there.
    const bool is_of_shell = !variable("SLURM_PTY_PORT").empty() &&
                             variable("PMI_SIZE") == variable("SLURM_STEP_NUM_TASKS") &&
                             variable("MPI_LOCALNRANKS").empty();
    for (const std::string& ranks : {variable("ADM_RANKS"), variable("OMPI_COMM_WORLD_SIZE"),
                                     is_of_shell ? "" : variable("PMI_SIZE")}) {
        if (ranks == "1") return;
        if (ranks.empty()) continue;
        throw std::runtime_error(
            "under mpiexec each adm-run would do the same work; use `python -m runtime_bridge "
            "sample`, or set ADM_RANKS=1 if this command is meant to run on its own");
    }
}

class Run {
public:
    explicit Run(const Arguments& arguments)
        : a_(arguments),
          folder_(names_folder(a_.output)),
          model_(load(a_.model, a_)),
          classifier_(load(a_.classifier, a_)),
          count_(a_.num_samples != 0
                     ? a_.num_samples
                     : std::max<int32_t>(1, static_cast<int32_t>(a_.classes.size()))) {
        check(adm_model_describe(model_.get(), &info_));
        if (classifier_) check(adm_model_describe(classifier_.get(), &classifier_info_));
        if (!a_.low_res.empty()) read_low_res();
        make_plan();
        check_output();
    }

    void sample() {
        const auto started = std::chrono::steady_clock::now();
        const auto columns = static_cast<size_t>(std::ceil(std::sqrt(count_)));
        const size_t rows = (count_ + columns - 1) / columns;
        std::optional<Picture> grid;  // made late, so that a refusal comes at once
        for_each_image([&](int32_t index, std::span<const float> planes) {
            if (folder_) {
                Picture picture(plan_.height, plan_.width, plan_.channels);
                picture.draw(planes, plan_.width, 0, 0);
                guard_.save(file_of(index), picture, record(index, 1));
                return;
            }
            if (!grid) grid.emplace(rows * plan_.height, columns * plan_.width, plan_.channels);
            grid->draw(planes, plan_.width, index % columns * plan_.width,
                       index / columns * plan_.height);
        });
        if (grid) guard_.save(a_.output, *grid, record(0, count_));
        if (!a_.quiet)
            summarise(
                std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
    }

private:
    void read_low_res() {
        low_res_ = read_png(a_.low_res, info_.channels);
        const std::span bytes = std::as_bytes(std::span(low_res_.planes));
        input_checksum_ =
            text_of(std::hex, std::setw(8), std::setfill('0'),
                    crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
        const std::string& recorded = low_res_.record["class"];
        int32_t label = 0;
        const auto [end, error] =
            std::from_chars(recorded.data(), recorded.data() + recorded.size(), label);
        const bool wanted = a_.classes.empty() && (info_.class_count > 0 || classifier_);
        if (wanted && error == std::errc() && *end == '\0') classes_ = {label};
    }

    void make_plan() {
        if (count_ > max_samples) {
            throw std::runtime_error(
                text_of(count_, " samples are past the limit of ", max_samples,
                        " for one run; make several runs, from different seeds"));
        }
        if (a_.seed + (count_ - 1) < a_.seed)
            throw std::runtime_error("the last image's seed would be past 2^64; start lower");
        adm_sample_options_init(&options_, sizeof options_);
        options_.sampler = or_null(a_.sampler);
        options_.steps = a_.steps;
        options_.respacing = a_.respacing ? a_.respacing->c_str() : nullptr;
        options_.eta = a_.eta.value_or(options_.eta);
        options_.height = a_.height;
        options_.width = a_.width;
        options_.batch_size = a_.batch_size;
        options_.classifier = classifier_.get();
        options_.classifier_scale = a_.classifier_scale.value_or(1);
        if (!low_res_.planes.empty()) {
            options_.low_res = {low_res_.planes.data(), 1, info_.channels, low_res_.height,
                                low_res_.width};
        }
        for (const int32_t& label : classes_) {
            options_.labels = &label;
            check(adm_plan(model_.get(), &options_, &plan_));
        }
        options_.labels = nullptr;
        check(adm_plan(model_.get(), &options_, &plan_));
        options_.num_samples = std::min(count_, plan_.full_batch_size);
        check(adm_plan(model_.get(), &options_, &plan_));
    }

    void check_output() {
        if (plan_.channels != 1 && plan_.channels != 3) {  // one would be taken for transparency
            throw std::runtime_error(text_of("a PNG cannot hold the model's ", plan_.channels,
                                             " channels; write an .npz file with Python"));
        }
        if (folder_) {
            check_folder();
        } else if (1.0 * count_ * plan_.height * plan_.width > max_grid_pixels) {
            throw std::runtime_error(text_of(a_.output, ": the grid is past the limit of ",
                                             max_grid_pixels, " pixels; write a folder"));
        } else {
            guard_.claim(a_.output);
        }
    }

    void check_folder() {
        std::error_code reported_below;
        fs::create_directory(a_.output, reported_below);
        for (const std::string& name : names_in(a_.output)) {
            const std::optional<int32_t> index = index_of(name);
            if (!index || !fs::exists(file_of(*index))) continue;
            guard_.check(file_of(*index), record(*index, 1));
            if (!a_.overwrite) finished_.insert(*index);
        }
        remove_leftovers(a_.output,
                         [&](const std::string& name) { return index_of(name).has_value(); });
        if (!finished_.empty() && !a_.quiet)
            say(text_of("carrying on after ", finished_.size(), " of ", count_, " images"));
    }

    template <typename Action>
    void for_each_image(Action action) {
        ProgressLine line((count_ - std::ssize(finished_)) * plan_.steps, a_.quiet);
        const size_t size = size_t{1} * plan_.channels * plan_.height * plan_.width;
        const size_t capacity = plan_.batch_size * size;
        // NOLINTNEXTLINE(modernize-avoid-c-arrays): untouched, so that a refusal comes at once
        const auto images = std::make_unique_for_overwrite<float[]>(capacity);
        adm_sample_options options = options_;
        options.progress = ProgressLine::report;
        options.user = &line;
        for (int32_t first = 0; first < count_; first += std::max(options.num_samples, 1)) {
            const auto next_finished = finished_.lower_bound(first);
            const int32_t end = next_finished == finished_.end() ? count_ : *next_finished;
            options.num_samples = std::min(plan_.batch_size, end - first);
            if (options.num_samples == 0) continue;
            options.seed = a_.seed + first;
            const std::vector<int32_t> chosen = labels(first, options.num_samples);
            options.labels = chosen.empty() ? nullptr : chosen.data();
            check(adm_sample(model_.get(), &options, images.get(), capacity));
            line.finish_batch();
            for (int32_t i = 0; i < options.num_samples; ++i)
                action(first + i, std::span(images.get() + i * size, size));
        }
    }

    std::vector<int32_t> labels(int32_t first, int32_t count) const {
        std::vector<int32_t> chosen;
        for (int32_t i = first; plan_.class_count > 0 && i < first + count; ++i) {
            chosen.push_back(classes_.empty() ? adm_label_of_seed(a_.seed + i, plan_.class_count)
                                              : classes_[i % classes_.size()]);
        }
        return chosen;
    }

    fs::path file_of(int32_t index) const {
        return fs::path(a_.output) /
               text_of("seed_", std::setw(6), std::setfill('0'), a_.seed + index, ".png");
    }

    std::optional<int32_t> index_of(const std::string& name) const {
        uint64_t seed = 0;
        const char* digits = name.data() + std::min(name.size(), std::string_view("seed_").size());
        std::from_chars(digits, name.data() + name.size(), seed);
        const auto index = static_cast<int32_t>(std::min<uint64_t>(seed - a_.seed, count_));
        if (index == count_ || file_of(index).filename() != name) return std::nullopt;
        return index;
    }

    // As runtime_bridge/provenance.py has it. File names go without their folders, which may be
    // private.
    Record record(int32_t first, int32_t count) const {
        Record settings{{"model", fs::path(a_.model).filename()},
                        {"model_checksum", info_.checksum},
                        {"device", std::string(info_.device, std::strcspn(info_.device, ":"))},
                        {"kernels", info_.kernels},
                        {"size", text_of(plan_.width, "x", plan_.height)},
                        {"seed", text_of(a_.seed + first)},
                        {"sampler", plan_.sampler},
                        {"steps", text_of(plan_.steps)}};
        if (a_.respacing) settings["respacing"] = *a_.respacing;
        if (plan_.eta > 0) settings["eta"] = text_of(plan_.eta);
        if (!input_checksum_.empty()) settings["input_checksum"] = input_checksum_;
        if (plan_.class_count > 0) settings["class"] = listed(labels(first, count), ",");
        if (classifier_) {
            settings["classifier"] = fs::path(a_.classifier).filename();
            settings["classifier_checksum"] = classifier_info_.checksum;
            settings["classifier_scale"] = text_of(options_.classifier_scale);
        }
        return settings;
    }

    void summarise(double seconds) const {
        constexpr int32_t shown = 64;
        if (plan_.class_count > 0 && a_.classes.empty()) {
            say(text_of("classes, from ", classes_.empty() ? "the seeds: " : "the input: ",
                        listed(labels(0, std::min(count_, shown)), ", "),
                        count_ > shown ? " and more" : ""));
        }
        say(text_of("wrote ", a_.output, ": ", count_, count_ == 1 ? " image of " : " images of ",
                    plan_.width, "x", plan_.height, ", from seed ", a_.seed, ", ", plan_.steps, " ",
                    plan_.sampler, " steps, ", std::round(10 * seconds) / 10, " s on ",
                    info_.device, " (", info_.kernels, ")"));
    }

    Arguments a_;
    bool folder_;
    ModelHandle model_;
    ModelHandle classifier_;
    int32_t count_;
    std::vector<int32_t> classes_ = a_.classes;
    Guard guard_{{a_.model, a_.classifier, a_.low_res}, a_.overwrite, folder_};
    std::set<int32_t> finished_;  // the images that a folder holds already
    Input low_res_;
    std::string input_checksum_;
    adm_model_info classifier_info_{.size = sizeof classifier_info_};
    adm_model_info info_{.size = sizeof info_};
    adm_sample_options options_{};
    adm_sample_plan plan_{.size = sizeof plan_};
};

}  // namespace
}  // namespace adm_run

int main(int argc, char** argv) {
    using adm_run::say;
    adm_run::catch_signals();
    try {
        adm_run::refuse_mpi();
        if (const auto arguments = adm_run::parse_arguments({argv + 1, argv + argc}))
            adm_run::Run(*arguments).sample();
        return 0;
    } catch (const adm_run::UsageError& error) {
        say(std::string("error: ") + error.what() + "; --help lists the options");
        return 2;
    } catch (const std::exception& error) {
        const int signal = adm_run::caught_signal();
        say(signal != 0 ? "interrupted" : std::string("error: ") + error.what());
        return signal != 0 ? 128 + signal : 1;
    }
}
