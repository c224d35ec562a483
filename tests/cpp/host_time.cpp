// host-time MODEL.gguf [SAMPLER [PASS_MS]]: the milliseconds that each step of sampling one image
// takes beyond its pass. The GPU here computes nothing, and only waits for PASS_MS.
#include <adm.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

#include "cuda/gpu.h"

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

Milliseconds pass_time;
Milliseconds waited;

void check(adm_status status) {
    if (status == ADM_OK) return;
    std::cerr << adm_last_error() << "\n";
    std::_Exit(1);
}

class Idle final : public adm::cuda::Gpu {
public:
    int multiprocessors() const override { return 132; }
    std::function<void()> record(const std::vector<adm::cuda::SideBySide>&) const override {
        return [] {
            const auto start = Clock::now();
            std::this_thread::sleep_for(pass_time);
            waited += Clock::now() - start;
        };
    }
};

}  // namespace

std::unique_ptr<adm::cuda::Gpu> adm::cuda::open_gpu(const std::string&, int) {
    return std::make_unique<Idle>();
}

std::string adm::cuda::driver_trouble() { return ""; }

int main(int argc, char** argv) {
    const adm_load_options loading{sizeof loading, "cpu", "cuda"};
    adm_sample_options options;
    adm_sample_options_init(&options, sizeof options);
    if (argc > 2) options.sampler = argv[2];
    if (argc > 3) pass_time = Milliseconds(std::stod(argv[3]));
    adm_sample_plan plan{.size = sizeof plan};
    adm_model* model = nullptr;
    check(adm_model_load(argc > 1 ? argv[1] : "MODEL.gguf", &loading, &model));
    check(adm_plan(model, &options, &plan));
    for (const int32_t count : {1, plan.full_batch_size}) {
        options.num_samples = count;
        std::vector<float> images(count * plan.float_count);
        std::vector<double> times(11);
        for (double& time : times) {
            const auto start = Clock::now();
            waited = {};
            // On a new thread, as Python calls it.
            std::thread([&] {
                check(adm_sample(model, &options, images.data(), images.size()));
            }).join();
            time = Milliseconds(Clock::now() - start - waited).count() / plan.passes / count;
        }
        std::ranges::sort(times);
        std::cout << plan.sampler << " at batch " << count << ": " << times[times.size() / 2]
                  << " ms\n";
    }
    adm_model_free(model);
}
