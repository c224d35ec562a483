#pragma once

#include <ggml-cpp.h>

#include <functional>
#include <string>

#include "kernels/stage.h"
#include "operations/devices.h"

namespace adm {

constexpr int max_threads = 512;
int default_threads();

struct BackendChoice {
    std::string device = "auto";   // as find_device takes it
    std::string kernels = "auto";  // or portable, or the name of an instruction set
    int threads = 0;               // 0: every core that the process may use
    std::string precision;         // exact or fast; empty: by the file
    // For tests, which must reach the code that this machine would not choose.
    const Primitives* simd = nullptr;
};

// Asked often, on the calling thread. Returning false cancels the computation, for good.
using KeepGoing = std::function<bool()>;

// A ggml back end, and which implementation of the operations runs on it.
class Backend {
public:
    explicit Backend(const BackendChoice& choice, bool has_f32_weights = true);

    ggml_backend_t get() const { return backend_.get(); }
    bool is_cpu() const { return device_.kind == "cpu"; }
    bool is_cuda() const { return device_.kind == "cuda"; }
    bool is_tuned() const { return simd_ != nullptr; }
    Machine machine() const { return {simd_, threads_, integers_}; }
    int threads() const { return threads_; }
    const Device& device() const { return device_; }
    bool supports(const ggml_tensor* node) const;
    const char* kernels() const { return is_tuned() ? simd_->name : "portable"; }
    const char* precision() const { return integers_ || !is_cpu() ? "fast" : "exact"; }

    struct Memory {
        double free;
        double total;
    };
    Memory memory() const;

    void compute(ggml_cgraph* graph, KeepGoing keep_going) const;

private:
    // Through the registry, which also serves a ggml whose back ends are modules.
    template <typename Function>
    Function extension(const char* name) const {
        return reinterpret_cast<Function>(
            ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device_.handle), name));
    }

    Device device_;
    ggml_backend_ptr backend_;
    const Primitives* simd_ = nullptr;
    int threads_;
    bool integers_ = false;
};

}  // namespace adm
