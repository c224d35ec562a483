#pragma once

#include <ggml.h>

#include <mutex>

namespace adm {

// Drops what ggml logs from this thread while it lives, for calls whose failure we report in our
// own words. Anything else still reaches the logger that the host program chose.
class QuietGgml {
public:
    QuietGgml() {
        static std::once_flag installed;
        std::call_once(installed, [] {
            ggml_log_get(&host_logger_, &host_data_);
            ggml_log_set(&log, nullptr);
        });
        ++depth_;
    }
    QuietGgml(const QuietGgml&) = delete;
    QuietGgml& operator=(const QuietGgml&) = delete;
    ~QuietGgml() { --depth_; }

private:
    static void log(ggml_log_level level, const char* text, void* /*data*/) {
        if (depth_ == 0) host_logger_(level, text, host_data_);
    }

    static inline thread_local int depth_ = 0;
    static inline ggml_log_callback host_logger_ = nullptr;
    static inline void* host_data_ = nullptr;
};

}  // namespace adm
