#pragma once

#include <ggml.h>

#include <mutex>
#include <utility>

namespace adm {

// Drops what ggml logs from this thread while it lives, for calls whose failure we report in our
// own words. Anything else still reaches the logger that the host program chose.
class QuietGgml {
public:
    // For calls in which a GPU's back end logs an error and then aborts, so that we cannot.
    static constexpr int except_errors = GGML_LOG_LEVEL_ERROR;

    explicit QuietGgml(int passing = no_level) : outer_(std::exchange(passing_, passing)) {
        static std::once_flag installed;
        std::call_once(installed, [] {
            ggml_log_get(&host_logger_, &host_data_);
            ggml_log_set(&log, nullptr);
        });
    }
    QuietGgml(const QuietGgml&) = delete;
    QuietGgml& operator=(const QuietGgml&) = delete;
    ~QuietGgml() { passing_ = outer_; }

private:
    static constexpr int no_level = -1;
    static constexpr int every_level = -2;

    static void log(ggml_log_level level, const char* text, void* /*data*/) {
        if (passing_ == every_level || passing_ == level) host_logger_(level, text, host_data_);
    }

    int outer_;
    static inline thread_local int passing_ = every_level;
    static inline ggml_log_callback host_logger_ = nullptr;
    static inline void* host_data_ = nullptr;
};

}  // namespace adm
