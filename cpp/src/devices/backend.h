#pragma once

#include <ggml-cpp.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "cuda/gpu.h"
#include "devices/devices.h"
#include "kernels/stage.h"

namespace adm {

constexpr int max_threads = 512;
int default_threads();
std::string cpu_kernels();  // those that run here, the fastest first, with commas between

// Where the stock graph gives up a little accuracy for speed. The CPU's is the reference, and does
// not.
struct ShortCuts {
    bool flash_attention = true;
    // Values in one image, from which its norm is folded. Below that, the twenty small nodes that
    // this takes would outweigh the passes that it saves.
    Index least_folded = Index{1} << 21;  // ADM_LEAST_FOLDED overrides it, for tuning
};

struct BackendChoice {
    std::string device = "auto";   // as find_device takes it
    std::string kernels = "auto";  // or portable, cuda, or the name of an instruction set
    int threads = 0;               // 0: every core that the process may use
    std::string precision;         // exact or fast; empty: by the file
    // For tests, which must reach the code that this machine would not choose.
    const Primitives* simd = nullptr;
    std::optional<ShortCuts> short_cuts;
};

class Backend;

// What the choice of kernels depends on.
struct NetworkTraits {
    bool wants_floats = true;  // unless the precision is named
    Index common_width = 0;    // it divides the channels of all norms, joins and attention
    Index largest_filter = 3;
    void (*check)(const Backend& gpu) = nullptr;  // fails if our CUDA kernels go wrong there
};

// Asked often, on the calling thread. Returning false cancels the computation, for good.
using KeepGoing = std::function<bool()>;

// A ggml back end, and which implementation of the operations runs on it.
class Backend {
public:
    explicit Backend(const BackendChoice& choice, NetworkTraits network = {});

    ggml_backend_t get() const { return backend_.get(); }
    bool is_cpu() const { return device_.kind == "cpu"; }
    bool is_gpu() const { return !is_cpu() || gpu_; }  // which in tests may be an emulated one
    bool is_cuda() const { return device_.kind == "cuda"; }
    const ShortCuts& short_cuts() const { return short_cuts_; }
    bool is_tuned() const { return simd_ != nullptr; }
    Machine machine() const { return {simd_, threads_, integers_}; }
#ifdef __wasm__  // so that the CUDA kernels' host code stays out of the download
    static const cuda::Gpu* gpu() { return nullptr; }
#else
    const cuda::Gpu* gpu() const { return gpu_.get(); }  // null unless our CUDA kernels run
#endif
    int threads() const { return threads_; }
    const Device& device() const { return device_; }
    bool supports(const ggml_tensor* node) const;
    const char* kernels() const;
    const std::string& note() const { return note_; }  // why "auto" took slower ones, if it did
    const char* precision() const { return integers_ || is_gpu() ? "fast" : "exact"; }

    struct Memory {
        double free;
        double total;
    };
    Memory memory() const;

    void compute(ggml_cgraph* graph, KeepGoing keep_going) const;

private:
    void take_cuda_kernels(NetworkTraits network, bool is_asked_for);
    void take_cpu_kernels(const std::string& name);
    void set_ggml_threads(int threads) const;

    // Through the registry, which also serves a ggml whose back ends are modules.
    template <typename Function>
    Function extension(const char* name) const {
        return reinterpret_cast<Function>(
            ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device_.handle), name));
    }

    Device device_;
    ggml_backend_ptr backend_;
    const Primitives* simd_ = nullptr;
    std::unique_ptr<cuda::Gpu> gpu_;
    int threads_;
    ShortCuts short_cuts_;
    bool integers_ = false;
    std::string note_;
};

}  // namespace adm
