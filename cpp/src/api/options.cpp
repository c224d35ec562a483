#include "api/options.h"

#include <cmath>
#include <cstring>
#include <string>

#include "api/tasks.h"

namespace adm {
namespace {

struct Row {
    adm_option option;
    double usual;  // outside the range, 0 or NAN leaves the choice to the plan
    bool is_recorded = true;

    bool serves(const adm_sample_options& options) const {
        return option.tasks == nullptr ||
               std::strstr(option.tasks, task_of(options).name) != nullptr;
    }
};

constexpr bool unrecorded = false;  // it changes no image, or the record has it in another form

constexpr double any = INFINITY;
constexpr double most_whole = INT32_MAX;

// clang-format off
#define ADM_FIELD(name) #name, offsetof(adm_sample_options, name)
std::vector<Row> make_rows() {
    static const std::string samplers = sampler_names();
    static const std::string tasks = task_names();
    // Name; type; least, most; the tasks that have it; its flag and help; choices; and the default.
    return {
    {{ADM_FIELD(num_samples), "whole", 1, most_whole, nullptr,
      "--num-samples N", "default: 1, or one for each class or input"}, 1, unrecorded},
    {{ADM_FIELD(seed), "seed", 0, any, nullptr,
      "--seed S", "image i has the seed S + i (default: 0)"}},
    {{ADM_FIELD(sampler), "text", 0, 0, nullptr,
      "--sampler NAME", "default: the file's, or ipndm; ddpm under guidance", samplers.c_str()}},
    {{ADM_FIELD(steps), "whole", 1, most_whole, nullptr,
      "--steps N", "noise levels for each image (default: the sampler's own)"}},
    {{ADM_FIELD(respacing), "text", 0, 0, nullptr,
      "--respacing TEXT", "guided-diffusion's timestep_respacing: 250, 10,20,30 or ddim25"}},
    {{ADM_FIELD(eta), "real", 0, 1, nullptr,
      "--eta E", "the share of fresh noise in a step (default: 0; 0.85 or 1, by the input, when restoring)"}, NAN},
    {{ADM_FIELD(labels), "labels", 0, 0, nullptr,
      "--class K", "a class, or several to take in turn (default: each image's seed chooses)"}},
    {{ADM_FIELD(height), "whole", 1, most_whole, "generate", "--height H", "default: as in training"}, 0, unrecorded},
    {{ADM_FIELD(width), "whole", 1, most_whole, "generate", "--width W", "default: as in training"}, 0, unrecorded},
    {{ADM_FIELD(batch_size), "whole", 1, most_whole, nullptr,
      "--batch-size N", "images in one pass, which does not change them (default: by their size)"}, 0, unrecorded},
    {{ADM_FIELD(classifier), "model", 0, 0, nullptr,
      "--classifier C.gguf", "guides each image toward its class"}},
    {{ADM_FIELD(classifier_scale), "real", -any, any, nullptr,
      "--classifier-scale S", "multiplies the guidance (default: 1)"}, 1},
    {{ADM_FIELD(low_res), "images"}},
    {{ADM_FIELD(task), "whole", 0, static_cast<double>(task_count() - 1), nullptr, nullptr, nullptr, tasks.c_str()}},
    {{ADM_FIELD(image), "images"}},
    {{ADM_FIELD(mask), "images", 0, 0, "inpaint"}},
    {{ADM_FIELD(factor), "whole", 1, 32, "upscale", "--factor N", "of each side (default: an upsampler's own, or 2)"}},
    {{ADM_FIELD(resample), "whole", 1, 100, "inpaint,upscale,colorize",
      "--resample N", "take each step N times, so that large holes blend in (default: 1)"}, 1},
    {{ADM_FIELD(noise_level), "real", 0, 1, "inpaint,upscale,colorize,deblur,denoise",
      "--noise-level S", "the deviation of the image's noise, as a share of white (default: 0; "
      "deblur and denoise measure it)"}, NAN},
    {{ADM_FIELD(strength), "real", 0, 1, "edit",
      "--strength S", "from 0, which keeps the image, to 1 (default: enough to change details)"}, NAN},
    {{ADM_FIELD(progress), "pointer"}},
    {{ADM_FIELD(user), "pointer"}},
    {{ADM_FIELD(sigmas), "reals", 0, any, nullptr,
      "--sigmas A,B,...", "the noise levels themselves, from the highest down"}},
    {{ADM_FIELD(callback), "pointer"}},
    {{ADM_FIELD(guidance), "pointer"}},
    {{ADM_FIELD(kernel), "images", 0, 0, "deblur"}},
    {{ADM_FIELD(blur), "real", 0.1, 32, "deblur",
      "--blur SIGMA", "the deviation of a Gaussian blur, in pixels"}},
    {{ADM_FIELD(condition), "images", 0, 0, "generate"}},
    {{ADM_FIELD(guidance_scale), "real", -100, 100, nullptr,
      "--guidance-scale W", "of classifier-free guidance, for a model with an empty class (default: 1, none)"}, NAN},
    };
}
// clang-format on

const std::vector<Row>& rows() {
    static const std::vector<Row> table = make_rows();
    return table;
}

// Calls `visit(row, field)` for each number.
template <typename Visit>
void for_numbers(adm_sample_options& options, Visit visit) {
    for (const Row& row : rows()) {
        std::byte* field = reinterpret_cast<std::byte*>(&options) + row.option.offset;
        const std::string_view type = row.option.type;
        if (type == "whole") visit(row, *reinterpret_cast<int32_t*>(field));
        if (type == "real") visit(row, *reinterpret_cast<double*>(field));
    }
}

}  // namespace

const std::vector<adm_option>& sample_options() {
    static const std::vector<adm_option> table = [] {
        std::vector<adm_option> options;
        for (const Row& row : rows()) options.push_back(row.option);
        return options;
    }();
    return table;
}

adm_sample_options default_options() {
    adm_sample_options options{.size = sizeof options};
    for_numbers(options, []<typename Number>(const Row& row, Number& field) {
        field = static_cast<Number>(row.usual);
    });
    return options;
}

std::string recorded(const adm_sample_options& options) {
    std::ostringstream lines;
    lines.precision(15);
    adm_sample_options copy = options;
    for_numbers(copy, [&](const Row& row, double value) {
        if (row.is_recorded && row.serves(options) && value >= row.option.least &&
            row.option.choices == nullptr)
            lines << row.option.name << "=" << value << "\n";
    });
    for (const Row& row : rows()) {
        const void* field = reinterpret_cast<const std::byte*>(&options) + row.option.offset;
        const std::string_view type = row.option.type;
        if (type == "text" && *static_cast<const char* const*>(field) != nullptr)
            lines << row.option.name << "=" << *static_cast<const char* const*>(field) << "\n";
    }
    const std::span sigmas(options.sigmas.data,
                           options.sigmas.data != nullptr ? options.sigmas.count : 0);
    for (size_t i = 0; i < sigmas.size(); ++i)
        lines << (i == 0 ? "sigmas=" : ",") << sigmas[i] << (i + 1 == sigmas.size() ? "\n" : "");
    if (options.task != ADM_GENERATE) lines << "task=" << task_of(options).name << "\n";
    if (options.classifier != nullptr)
        lines << "classifier_checksum=" << options.classifier->checksum << "\n";
    return lines.str();
}

void check_ranges(const adm_sample_options& options) {
    adm_sample_options copy = options;
    for_numbers(copy, [&](const Row& row, double value) {
        const auto& [name, offset, type, least, most, tasks, flag, help, choices] = row.option;
        if (!row.serves(options)) return;
        if (std::isnan(row.usual) ? std::isnan(value) : value == row.usual) return;
        if (!std::isfinite(value))
            fail(Fault::argument, name, " is ", value, "; use a finite number");
        if (value < least || value > most)
            fail(Fault::argument, name, " is ", value, "; use ", least, " to ",
                 static_cast<Index>(most));
    });
}

}  // namespace adm
