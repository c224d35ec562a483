#pragma once

#include <adm.h>

#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace adm_run {

struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws the library's message.
void check(adm_status status);

// The options point into `words` and into this object.
struct Arguments {
    explicit Arguments(std::span<const std::string> words);
    Arguments(const Arguments&) = delete;
    Arguments& operator=(const Arguments&) = delete;

    bool has(const char* flag) const { return given.contains(flag); }

    std::set<std::string> given;
    std::string text;  // to print instead of sampling, such as the help
    std::string model;
    std::string output;
    std::string classifier;
    std::string condition;
    std::vector<int32_t> classes;
    std::vector<double> sigmas;
    adm_load_options loading{.size = sizeof loading};
    adm_sample_options sampling{};
};

}  // namespace adm_run
