#include "output.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/platform.h"
#include "guard.h"
#include "terminal.h"

namespace adm_run {
namespace {

namespace fs = std::filesystem;
using adm::platform::path_of;

constexpr int64_t max_grid_pixels = 1 << 28;

Guard guard_of(const Job& job, const Arguments& a, bool in_folder) {
    const int32_t channels = job.plan().channels;
    if (channels != 1 && channels != 3) {  // a second or a fourth would be taken for transparency
        throw std::runtime_error(join("a PNG cannot hold the model's ", channels,
                                      " channels; write an .npz file with Python"));
    }
    return {{a.model, a.classifier, a.condition}, a.has("--overwrite"), in_folder};
}

std::string name_of(uint64_t seed) {
    return join("seed_", std::setw(6), std::setfill('0'), seed, ".png");
}

}  // namespace

bool names_folder(const std::string& output) {
    std::string suffix = adm::platform::text_of(path_of(output).extension());
    std::ranges::transform(suffix, suffix.begin(), [](unsigned char c) { return std::tolower(c); });
    if (suffix == ".png") return false;
    if (suffix.empty() || fs::is_directory(path_of(output))) return true;
    throw std::runtime_error(output +
                             ": the output's kind is unknown; end it in .png or a slash (`adm "
                             "sample` also writes .npz)");
}

void sample_grid(const Job& job, const Arguments& arguments) {
    const Guard guard = guard_of(job, arguments, false);
    const adm_sample_plan& plan = job.plan();
    if (int64_t{job.count()} * plan.height * plan.width > max_grid_pixels) {
        throw std::runtime_error(join(arguments.output, ": the grid is past the limit of ",
                                      max_grid_pixels, " pixels; write a folder"));
    }
    guard.claim(path_of(arguments.output));
    const auto columns = static_cast<size_t>(std::ceil(std::sqrt(job.count())));
    const size_t rows = (job.count() + columns - 1) / columns;
    std::optional<Picture> grid;  // made late, so that a refusal comes at once
    job.sample({}, [&](int32_t index, const Picture& picture) {
        if (!grid) grid.emplace(rows * plan.height, columns * plan.width, plan.channels);
        grid->draw(picture, index % columns * plan.width, index / columns * plan.height);
    });
    if (grid) guard.save(path_of(arguments.output), *grid, job.record(0, job.count()));
}

void sample_folder(const Job& job, const Arguments& arguments) {
    const Guard guard = guard_of(job, arguments, true);
    const fs::path folder = path_of(arguments.output);
    const uint64_t first_seed = arguments.sampling.seed;
    const auto index_of = [&](const std::string& name) {  // the count, for any other name
        uint64_t seed = 0;
        const char* digits = name.data() + std::min(name.size(), std::string_view("seed_").size());
        std::from_chars(digits, name.data() + name.size(), seed);
        const uint64_t index = name == name_of(seed) ? seed - first_seed : UINT64_MAX;
        return static_cast<int32_t>(std::min<uint64_t>(index, job.count()));
    };
    std::error_code reported_below;
    fs::create_directory(folder, reported_below);
    std::set<int32_t> finished;
    for (const std::string& name : names_in(folder)) {
        const int32_t index = index_of(name);
        if (index == job.count() || !fs::exists(folder / name)) continue;
        guard.check(folder / name, job.record(index, 1));
        if (!guard.overwrite) finished.insert(index);
    }
    remove_leftovers(folder, [&](const std::string& name) { return index_of(name) < job.count(); });
    if (!finished.empty() && !arguments.has("--quiet"))
        say(join("carrying on after ", finished.size(), " of ", job.count(), " images"));
    job.sample(finished, [&](int32_t index, const Picture& picture) {
        guard.save(folder / name_of(first_seed + index), picture, job.record(index, 1));
    });
}

}  // namespace adm_run
