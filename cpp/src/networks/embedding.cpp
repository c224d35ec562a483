#include "networks/embedding.h"

#include <cmath>

namespace adm {

std::vector<float> sinusoids(const UnetConfig& config, std::span<const float> timesteps) {
    const Index half = config.sinusoid_channels / 2;
    const auto log_period = static_cast<float>(std::log(10000.0));
    const float span = static_cast<float>(half) - config.frequency_shift;
    std::vector<float> values(timesteps.size() * config.sinusoid_channels);
    float* row = values.data();
    for (const float timestep : timesteps) {
        for (Index i = 0; i < half; ++i) {
            // In float32 and in PyTorch's order: at timestep 999 one rounding moves an angle by
            // 6e-5.
            const float angle =
                timestep * (config.frequencies.empty()
                                ? std::exp(-log_period * static_cast<float>(i) / span)
                                : static_cast<float>(config.frequencies[i]));
            row[i] = std::cos(angle);
            row[half + i] = std::sin(angle);
        }
        row += config.sinusoid_channels;
    }
    return values;
}

Image embed(Implementation& ops, const UnetConfig& config, Image sinusoid, ggml_tensor* labels) {
    const Index channels = config.embedding_channels;
    std::optional<Image> label;
    if (labels != nullptr) label = ops.lookup(labels, {"label"}, config.class_count, channels);
    Conv first{channels};
    Conv second{channels};
    (config.label_first ? first : second).addend = label;
    return ops.silu(ops.conv(ops.silu(ops.conv(sinusoid, {"time.0"}, first)), {"time.1"}, second));
}

}  // namespace adm
