#pragma once

#include <adm.h>

#include <mutex>
#include <span>
#include <string>

#include "networks/denoiser.h"
#include "sampling/sampler.h"

namespace adm {

// A sampling request, checked and with its defaults filled in.
struct Plan {
    Shape images;
    Index batch_size;
    Process process;
};

// Joins a network to the samplers. This is what the C API's handle stands for.
class Model {
public:
    Model(const std::string& path, const BackendChoice& choice);

    adm_model_info describe() const;
    void forward(const adm_batch& batch, std::span<float> out);
    Plan plan(const adm_sample_options& options) const;
    void sample(const adm_sample_options& options, std::span<float> images);

private:
    std::vector<int32_t> labels_of(const adm_sample_options& options, Range images) const;

    GgufFile file_;
    ModelConfig config_;
    Backend backend_;
    Denoiser denoiser_;
    std::mutex running_;
};

}  // namespace adm
