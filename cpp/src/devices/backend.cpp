#include "devices/backend.h"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "base/error.h"
#include "base/quiet_ggml.h"
#include "base/system.h"
#include "kernels/dispatch.h"

namespace adm {
namespace {

constexpr ShortCuts no_short_cuts{.flash_attention = false, .least_folded = INT64_MAX};

ShortCuts usual_short_cuts() {
    ShortCuts usual;
    const char* least = std::getenv("ADM_LEAST_FOLDED");  // NOLINT(concurrency-mt-unsafe)
    if (least != nullptr) usual.least_folded = std::strtoll(least, nullptr, 10);
    return usual;
}

// Naming an instruction set asks for the CPU, and so does exact arithmetic.
Device choose_device(const BackendChoice& choice) {
    const bool is_exact = choice.precision == "exact";
    if (!is_exact && !choice.precision.empty() && choice.precision != "fast")
        fail(Fault::argument, "unknown precision '", choice.precision, "'; use exact or fast");
    const bool any_device = !is_exact && (choice.kernels == "auto" ||
                                          choice.kernels == "portable" || choice.kernels == "cuda");
    Device device = find_device(choice.device == "auto" && !any_device ? "cpu" : choice.device);
    if (is_exact && device.kind != "cpu")
        fail(Fault::argument, "a GPU multiplies in reduced precision; for exact, use the CPU");
    return device;
}

}  // namespace

int default_threads() { return std::min(usable_cores(), max_threads); }

std::string cpu_kernels() {
    std::string names;
    for (const Primitives* simd : supported_primitives()) names += join(simd->name, ",");
    return names + "portable";
}

Backend::Backend(const BackendChoice& choice, NetworkTraits network)
    : device_(choose_device(choice)),
      threads_(choice.threads != 0 ? choice.threads : default_threads()),
      short_cuts_(choice.short_cuts.value_or(is_cpu() ? no_short_cuts : usual_short_cuts())) {
    const QuietGgml quiet(QuietGgml::except_errors);
    backend_.reset(ggml_backend_dev_init(device_.handle, nullptr));
    if (!backend_)
        fail(Fault::device, "the ", device_.name, " device did not start; check its driver");
    if (threads_ < 1 || threads_ > max_threads) {
        fail(Fault::argument, threads_, " threads were asked for; use 1 to ", max_threads);
    }
    simd_ = choice.simd;
    const std::string& name = choice.kernels;
    // ggml's threads spin for each other, and it aborts if one of them cannot be started.
    set_ggml_threads(std::min(threads_, usable_cores()));
    if (name == "cuda" || (name == "auto" && !is_tuned() && choice.precision != "exact"))
        take_cuda_kernels(network, name == "cuda");
    if (!is_tuned() && !gpu_ && note_.empty() && name != "portable") take_cpu_kernels(name);
    if (is_tuned()) set_ggml_threads(1);
    const bool fast = choice.precision.empty() ? !network.wants_floats : choice.precision == "fast";
    integers_ = fast && is_tuned() && simd_->has_integers;
    if (choice.device != "auto" || !is_cpu() || name != "auto") return;
    if (const std::string trouble = cuda::driver_trouble(); !trouble.empty())
        note_ = join("this runs on the CPU, since ", trouble);
}

void Backend::set_ggml_threads(int threads) const {
    if (is_cpu())
        extension<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(get(), threads);
}

void Backend::take_cuda_kernels(NetworkTraits network, bool is_asked_for) {
    try {
        gpu_ = cuda::open_gpu(device_.kind, device_.number);
        if (!gpu_) return;
        if (network.common_width % cuda::octet != 0)
            fail(Fault::argument, "this model has widths that are no multiples of ", cuda::octet);
        if (network.largest_filter > 3) fail(Fault::argument, "this model has filters above 3x3");
        if (!is_asked_for && network.check != nullptr) network.check(*this);
    } catch (const Error& error) {
        gpu_.reset();
        if (is_asked_for)
            fail(error.fault, "our CUDA kernels cannot run, since ", error.what(),
                 "; leave the kernels out");
        note_ = join("ggml's slower kernels stand in for our CUDA ones, since ", error.what());
    }
}

void Backend::take_cpu_kernels(const std::string& name) {
    std::string names = "auto";
    for (const Primitives* simd : supported_primitives()) {
        if (!is_cpu() || is_tuned()) break;
        if (name == "auto" || name == simd->name) simd_ = simd;
        names += join(", ", simd->name);
    }
    if (is_tuned() || name == "auto") return;
    fail(Fault::argument, "this device has no '", name, "' kernels; use ", names, " or portable");
}

const char* Backend::kernels() const {
    if (gpu_) return "cuda";
    return is_tuned() ? simd_->name : "portable";
}

bool Backend::supports(const ggml_tensor* node) const {
    // CUDA's kernels count values in an int, and do not say so.
    const auto is_countable = [&](const ggml_tensor* tensor) {
        return !is_cuda() || tensor == nullptr || ggml_nelements(tensor) < INT_MAX - (1 << 16);
    };
    return is_countable(node) && std::ranges::all_of(node->src, is_countable) &&
           ggml_backend_supports_op(get(), node);
}

Backend::Memory Backend::memory() const {
    if (is_cpu()) return {memory_left(), memory_limit()};
    size_t free = 0;
    size_t total = 0;
    ggml_backend_dev_memory(device_.handle, &free, &total);
    return {static_cast<double>(free), static_cast<double>(total)};
}

void Backend::compute(ggml_cgraph* graph, KeepGoing keep_going) const {
    const auto should_abort = [](void* ask) { return !(*static_cast<KeepGoing*>(ask))(); };
    if (is_cpu()) {
        extension<ggml_backend_set_abort_callback_t>("ggml_backend_set_abort_callback")(
            get(), keep_going ? +should_abort : nullptr, &keep_going);
    }
    const QuietGgml quiet(QuietGgml::except_errors);
    const ggml_status status = ggml_backend_graph_compute(get(), graph);
    if (status == GGML_STATUS_ABORTED) fail(Fault::cancelled, "cancelled");
    if (status == GGML_STATUS_ALLOC_FAILED) throw std::bad_alloc();
    if (status != GGML_STATUS_SUCCESS) {
        fail(Fault::compute, "the ", device_.name, " device failed (",
             ggml_status_to_string(status), ")");
    }
}

}  // namespace adm
