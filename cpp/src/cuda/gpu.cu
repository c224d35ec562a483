#include <span>
#include <type_traits>

#include "cuda/gpu.h"
#include "cuda/kernels.cuh"

namespace adm::cuda {
namespace {

__global__ void probe() {}

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

Owned<cudaStream_t> new_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return {stream, cudaStreamDestroy};
}

void follow(cudaStream_t later, cudaStream_t earlier) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    const Owned<cudaEvent_t> owned(event, cudaEventDestroy);
    check(cudaEventRecord(event, earlier));
    check(cudaStreamWaitEvent(later, event));
}

std::string version_of(cudaError_t (*ask)(int*)) {
    int version = 0;
    ask(&version);
    return version == 0 ? "" : join(version / 1000, ".", version % 1000 / 10);
}

std::string old_driver() {
    return join("the NVIDIA driver is for CUDA ", version_of(cudaDriverGetVersion),
                ", and this build needs ", version_of(cudaRuntimeGetVersion),
                "; update the driver, or build with an older toolkit");
}

class Device final : public Gpu {
public:
    explicit Device(int number) : number_(number), stream_(new_stream()) {
        check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, number));
    }

    int multiprocessors() const override { return multiprocessors_; }

    std::function<void()> record(const std::vector<SideBySide>& groups) const override {
        cudaGraphExec_t executable = nullptr;
        check(cudaGraphInstantiateWithFlags(&executable, capture(groups).get(), 0));
        return [this, owned = Owned<cudaGraphExec_t>(executable, cudaGraphExecDestroy)] {
            check(cudaSetDevice(number_));
            check(cudaGraphLaunch(owned.get(), stream_.get()));
            check(cudaStreamSynchronize(stream_.get()));
        };
    }

private:
    Owned<cudaGraph_t> capture(const std::vector<SideBySide>& groups) const {
        check(cudaSetDevice(number_));
        std::vector<Owned<cudaStream_t>> sides;
        check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed));
        std::exception_ptr failure;
        try {
            for (const std::span<const Launch> group : groups) {
                const size_t first_side = sides.size();
                for (const Launch& launch : group.subspan(1)) {
                    follow(sides.emplace_back(new_stream()).get(), stream_.get());
                    enqueue({sides.back().get()}, launch);
                }
                enqueue({stream_.get()}, group[0]);
                for (const auto& side : std::span(sides).subspan(first_side))
                    follow(stream_.get(), side.get());
            }
        } catch (...) {  // the capture must end all the same
            failure = std::current_exception();
        }
        cudaGraph_t graph = nullptr;
        check(cudaStreamEndCapture(stream_.get(), &graph));
        Owned<cudaGraph_t> owned(graph, cudaGraphDestroy);
        if (failure) std::rethrow_exception(failure);
        return owned;
    }

    int number_;
    int multiprocessors_ = 0;
    Owned<cudaStream_t> stream_;
};

}  // namespace

std::unique_ptr<Gpu> open_gpu(const std::string& kind, int number) {
    if (kind != "cuda") return nullptr;
    check(cudaSetDevice(number));
    cudaFuncAttributes compiled{};
    const cudaError_t status = cudaFuncGetAttributes(&compiled, probe);
    if (status == cudaSuccess) return std::make_unique<Device>(number);
    cudaGetLastError();
    int major = 0;
    int minor = 0;
    check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, number));
    check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, number));
    if (major < 8)
        fail(Fault::device, "the GPU has compute capability ", major, ".", minor,
             ", and they need 8.0");
    // The driver compiles the kernels for a GPU that the build does not name.
    if (status == cudaErrorUnsupportedPtxVersion) fail(Fault::device, old_driver());
    fail(Fault::device, "they did not load (", cudaGetErrorString(status), "); build with ",
         "-DADM_CUDA_ARCHITECTURES=", major, minor);
}

std::string driver_trouble() {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    cudaGetLastError();
    if (status == cudaSuccess || status == cudaErrorNoDevice) return "";
    if (version_of(cudaDriverGetVersion).empty()) return "";  // a machine without NVIDIA's GPUs
    if (status == cudaErrorInsufficientDriver) return old_driver();
    return join("the NVIDIA driver did not start (", cudaGetErrorString(status),
                "); check it with nvidia-smi");
}

}  // namespace adm::cuda
