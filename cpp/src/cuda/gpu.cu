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

// How many of the first launches are linear layers of one input, as each block has for the time.
// Each alone would leave the GPU all but idle.
size_t count_siblings(std::span<const Launch> launches) {
    const auto input_of = [](const Launch& launch) {
        const auto* conv = std::get_if<Convolution>(&launch);
        return conv != nullptr && conv->is_linear() ? conv->source.parts[0].data : nullptr;
    };
    const Half* input = input_of(launches[0]);
    size_t count = 1;
    while (input != nullptr && count < launches.size() && input_of(launches[count]) == input)
        ++count;
    return count;
}

class Device final : public Gpu {
public:
    explicit Device(int number) : number_(number), stream_(new_stream()) {
        check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, number));
    }

    int multiprocessors() const override { return multiprocessors_; }

    std::function<void()> record(const std::vector<Launch>& launches) const override {
        cudaGraphExec_t executable = nullptr;
        check(cudaGraphInstantiateWithFlags(&executable, capture(launches).get(), 0));
        return [this, owned = Owned<cudaGraphExec_t>(executable, cudaGraphExecDestroy)] {
            check(cudaSetDevice(number_));
            check(cudaGraphLaunch(owned.get(), stream_.get()));
            check(cudaStreamSynchronize(stream_.get()));
        };
    }

private:
    Owned<cudaGraph_t> capture(const std::vector<Launch>& launches) const {
        check(cudaSetDevice(number_));
        std::vector<Owned<cudaStream_t>> sides;
        check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed));
        std::exception_ptr failure;
        try {
            for (std::span rest(launches); !rest.empty();) {
                const size_t count = count_siblings(rest);
                const size_t first_side = sides.size();
                for (const Launch& launch : rest.subspan(1, count - 1)) {
                    follow(sides.emplace_back(new_stream()).get(), stream_.get());
                    enqueue({sides.back().get()}, launch);
                }
                enqueue({stream_.get()}, rest[0]);
                for (const auto& side : std::span(sides).subspan(first_side))
                    follow(stream_.get(), side.get());
                rest = rest.subspan(count);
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
    if (cudaFuncGetAttributes(&compiled, probe) != cudaSuccess) {  // the device is too old
        cudaGetLastError();
        return nullptr;
    }
    return std::make_unique<Device>(number);
}

}  // namespace adm::cuda
