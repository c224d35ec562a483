// The CPU as a GPU that is as awkward as a real one may be. What the hardware would get wrong only
// now and then is an error here. A device reads these variables as it opens:
//   ADM_EMULATED_GPU              sm_90a, the default, or sm_80
//   ADM_EMULATED_SEED             of every random order; 0 by default
//   ADM_EMULATED_MULTIPROCESSORS  6 by default, so that some small layers are split and some are
//   not
#include "cuda/gpu.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <mutex>

#include "guarded.h"
#include "machine.h"

namespace adm::cuda {
namespace emulated {
namespace {

constexpr auto launch_names = std::to_array(
    {"Convolution", "Join", "Resample", "FromPlanes", "ToPlanes", "NormTerms", "NormSums",
     "NormMeans", "NormBackward", "Attention", "AttentionStatistics", "AttentionBackward"});
static_assert(launch_names.size() == std::variant_size_v<Launch>);

std::string variable(const char* name, const char* otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : otherwise;
}

int number(const char* name, const char* otherwise, int least) {
    const std::string text = variable(name, otherwise);
    int value = least - 1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, value).ptr != end || value < least)
        fail(Fault::argument, name, " is '", text, "'; use a whole number from ", least, " up");
    return value;
}

std::mutex only_one;  // the machine's state is global

class Emulated final : public Gpu {
public:
    Emulated() {
        if (name_ != "sm_90a" && name_ != "sm_80")
            fail(Fault::argument, "ADM_EMULATED_GPU is '", name_, "'; use sm_90a or sm_80");
    }

    int multiprocessors() const override { return multiprocessors_; }

    std::function<void()> record(const std::vector<SideBySide>& groups) const override {
        return [this, groups] {
            const std::scoped_lock lock(only_one);
            on_hopper = name_ == "sm_90a";
            chance.seed(seeds_());
            for (const SideBySide& group : groups) run(group);
        };
    }

private:
    void run(SideBySide group) const {
        std::ranges::shuffle(group, chance);
        const Launch* current = &group.at(0);
        try {
            require_apart(group);
            for (const Launch& launch : group) run_guarded(*(current = &launch));
        } catch (const Error& error) {
            fail(Fault::compute, launch_names[current->index()], " failed on the emulated ", name_,
                 " with seed ", seed_, ": ", error.what());
        }
    }

    std::string name_ = variable("ADM_EMULATED_GPU", "sm_90a");
    int seed_ = number("ADM_EMULATED_SEED", "0", 0);
    int multiprocessors_ = number("ADM_EMULATED_MULTIPROCESSORS", "6", 1);
    mutable std::mt19937 seeds_{static_cast<unsigned>(seed_)};  // so that no two runs are alike
};

}  // namespace
}  // namespace emulated

std::unique_ptr<Gpu> open_gpu(const std::string& kind, int /*number*/) {
    return kind == "cpu" ? std::make_unique<emulated::Emulated>() : nullptr;
}

std::string driver_trouble() { return ""; }

}  // namespace adm::cuda
