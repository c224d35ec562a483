#pragma once

#include <ggml-cpp.h>

#include <functional>
#include <optional>
#include <string>

#include "kernels/stage.h"
#include "operations/devices.h"

namespace adm {

constexpr int max_threads = 512;
int default_threads();

// Which of two equivalent ways the portable operations take, where the back end supports both.
struct Preferences {
    bool direct_conv;      // or im2col and a matrix product
    bool flash_attention;  // or a whole matrix of scores
};

struct BackendChoice {
    std::string device = "auto";   // as find_device takes it
    std::string kernels = "auto";  // or portable, or the name of an instruction set
    int threads = 0;               // 0: every core that the process may use
    // For tests, which must reach the code that this machine would not choose.
    const Primitives* simd = nullptr;
    std::optional<Preferences> preferences;
};

// Asked between the nodes of a graph. Returning false cancels the computation.
using KeepGoing = std::function<bool()>;

// A ggml back end, and which implementation of the operations runs on it.
class Backend {
public:
    explicit Backend(const BackendChoice& choice);

    ggml_backend_t get() const { return backend_.get(); }
    bool is_cpu() const { return device_.kind == "cpu"; }
    bool is_tuned() const { return simd_ != nullptr; }
    Machine machine() const { return {simd_, threads_}; }
    int threads() const { return threads_; }
    const Device& device() const { return device_; }
    const Preferences& preferences() const { return preferences_; }
    bool supports(const ggml_tensor* node) const { return ggml_backend_supports_op(get(), node); }
    const char* kernels() const { return is_tuned() ? simd_->name : "portable"; }

    double memory_bytes() const;  // in all

    void compute(ggml_cgraph* graph, KeepGoing keep_going) const;

private:
    // Through the registry, which also serves a ggml whose back ends are modules.
    template <typename Function>
    Function extension(const char* name) const {
        return reinterpret_cast<Function>(
            ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device_.handle), name));
    }

    Device device_;
    Preferences preferences_;
    ggml_backend_ptr backend_;
    const Primitives* simd_ = nullptr;
    int threads_;
};

}  // namespace adm
