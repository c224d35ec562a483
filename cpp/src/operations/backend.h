#pragma once

#include <ggml-cpp.h>

#include <functional>
#include <string>

#include "kernels/stage.h"

namespace adm {

constexpr int max_threads = 512;

struct BackendChoice {
    std::string device = "auto";       // or cpu, cuda, vulkan, metal
    std::string kernels = "auto";      // or portable, or the name of an instruction set
    int threads = 0;                   // 0: every core that the process may use
    const Primitives* simd = nullptr;  // overrules `kernels`, for builds that only the tests have
};

// Asked between the nodes of a graph. Returning false cancels the computation.
using KeepGoing = std::function<bool()>;

// A ggml back end, and which implementation of the operations runs on it.
class Backend {
public:
    explicit Backend(const BackendChoice& choice);

    ggml_backend_t get() const { return backend_.get(); }
    bool is_cpu() const;
    bool is_tuned() const { return simd_ != nullptr; }
    Machine machine() const { return {simd_, threads_}; }
    int threads() const { return threads_; }
    const std::string& device() const { return device_; }
    const char* kernels() const { return is_tuned() ? simd_->name : "portable"; }

    void compute(ggml_cgraph* graph, KeepGoing keep_going) const;

private:
    ggml_backend_ptr backend_;
    std::string device_;
    const Primitives* simd_ = nullptr;
    int threads_;
};

}  // namespace adm
