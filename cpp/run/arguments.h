#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace adm_run {

struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Zero and empty mean that the option was not given.
struct Arguments {
    std::string model;
    std::string output;
    int32_t num_samples = 0;
    uint64_t seed = 0;
    std::string sampler;
    int32_t steps = 0;
    std::optional<std::string> respacing;
    std::optional<double> eta;
    std::vector<int32_t> classes;
    std::string classifier;
    std::optional<double> classifier_scale;
    std::string low_res;
    int32_t width = 0;
    int32_t height = 0;
    int32_t batch_size = 0;
    std::string device;
    std::string kernels;
    int32_t threads = 0;
    bool overwrite = false;
    bool quiet = false;
};

// Gives nothing if the words asked for text such as the help, which it prints.
std::optional<Arguments> parse_arguments(const std::vector<std::string>& words);

}  // namespace adm_run
