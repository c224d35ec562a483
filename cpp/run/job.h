// The images that the arguments ask for.
#pragma once

#include <functional>
#include <memory>

#include "arguments.h"
#include "picture.h"

namespace adm_run {

class Job {
public:
    explicit Job(const Arguments& arguments);

    int32_t count() const { return count_; }
    const adm_sample_plan& plan() const { return plan_; }
    // What the PNG of these images says of them, as in the Python command line.
    Record record(int32_t first, int32_t count) const;

    using Take = std::function<void(int32_t index, const Picture& picture)>;
    void sample(const std::set<int32_t>& finished, const Take& take) const;
    void summarise(double seconds) const;

private:
    using Model = std::unique_ptr<adm_model, decltype(&adm_model_free)>;

    Model load(const std::string& path) const;
    void read_condition();
    void make_plan();
    std::vector<int32_t> labels(int32_t first, int32_t count) const;

    const Arguments& a_;
    Model model_;
    Model classifier_;
    adm_sample_options options_ = a_.sampling;
    std::vector<int32_t> classes_ = a_.classes;
    int32_t count_ = options_.num_samples;
    Input condition_;
    Record settings_;
    adm_model_info info_{.size = sizeof info_};
    adm_sample_plan plan_{.size = sizeof plan_};
};

}  // namespace adm_run
