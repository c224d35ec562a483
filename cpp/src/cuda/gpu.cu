#include <type_traits>

#include "cuda/gpu.h"
#include "cuda/kernels.cuh"

namespace adm::cuda {
namespace {

__global__ void probe() {}

void x_dump(const Launch& l) {
    if (!getenv("X_DUMP")) return;
    FILE* f = fopen(getenv("X_DUMP"), "a");
    if (auto* c = std::get_if<Convolution>(&l))
        fprintf(f, "conv%d/%d %d %d %d %d split%d n%d\n", c->size, c->stride,
                c->target.extent.batch, c->target.extent.width, c->source.extent.channels,
                c->target.extent.channels, c->splits, c->source.terms != nullptr);
    else if (auto* j = std::get_if<Join>(&l))
        fprintf(f, "join %d split%d\n", j->target.extent.width, j->splits);
    else if (auto* n = std::get_if<NormTerms>(&l))
        fprintf(f, "terms %d\n", n->source.extent.width);
    else if (auto* a = std::get_if<Attention>(&l))
        fprintf(f, "attention %d %d %d\n", a->extent.width, a->extent.channels, a->heads);
    else
        fprintf(f, "other%d\n", int(l.index()));
    fclose(f);
}

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

class Device final : public Gpu {
public:
    Device(int number, bool overlaps) : number_(number), overlaps_(overlaps) {
        check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, number));
        cudaStream_t stream = nullptr;
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        stream_.reset(stream, cudaStreamDestroy);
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
        check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed));
        std::exception_ptr failure;
        try {
            for (const Launch& launch : launches) {
                x_dump(launch);
                enqueue({stream_.get(), overlaps_ && !getenv("X_NO_PDL")}, launch);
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
    bool overlaps_;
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
    return std::make_unique<Device>(number, compiled.ptxVersion >= 90);
}

}  // namespace adm::cuda
