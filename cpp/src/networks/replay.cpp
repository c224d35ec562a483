#include "networks/replay.h"

#include <cmath>

namespace adm {
namespace {

Image made(const Call& call, Implementation& ops, Recording& recording, const Feeds& feeds,
           const std::vector<Image>& values) {
    const Layer layer{call.layer};
    const Image x = call.operands[0] < 0 ? Image{} : values[call.operands[0]];
    const auto second =
        call.operands[1] < 0 ? std::nullopt : std::optional(values[call.operands[1]]);
    switch (call.operation) {
        case Operation::image:
            return recording.input();
        case Operation::time:
            return ops.from_planes(feeds.time);
        case Operation::label:
            return ops.lookup(feeds.labels, layer, call.whole(1), call.whole(0));
        case Operation::conv:
            return recording.conv(x, layer,
                                  {call.whole(0), call.whole(1), call.whole(2), call.whole(3),
                                   second, static_cast<float>(call.numbers[4])});
        case Operation::norm:
            return recording.norm(
                x, layer,
                {static_cast<float>(call.numbers[1]), call.whole(0), call.whole(2) == 1, second});
        case Operation::attention:
            return recording.attention(x, call.whole(0));
        case Operation::concat:
            return recording.concat(x, values[call.operands[1]]);
        case Operation::downsample:
            return recording.downsample(x);
        case Operation::upsample:
            return recording.upsample(x);
        case Operation::mean:
            return recording.mean(x);
        case Operation::relu:
            return recording.relu(x);
        case Operation::silu:
            return ops.silu(x);
        case Operation::tokens:
            return recording.tokens(x, layer);
        case Operation::first_token:
            return recording.first_token(x);
    }
    return {};
}

}  // namespace

Image replay(const Program& program, Implementation& ops, Recording& recording,
             const Feeds& feeds) {
    std::vector<Image> values(program.calls.size());
    // What comes of the time goes first, so that a GPU can make all blocks' vectors side by side.
    for (const bool is_of_image : {false, true}) {
        for (size_t i = 0; i < values.size(); ++i) {
            if (program.calls[i].result.is_of_image == is_of_image)
                values[i] = made(program.calls[i], ops, recording, feeds, values);
        }
    }
    return values.back();
}

std::vector<float> sinusoids(const Program& program, std::span<const float> timesteps) {
    const size_t half = program.frequencies.size();
    std::vector<float> values(timesteps.size() * program.time_channels);
    float* row = values.data();
    for (const float timestep : timesteps) {
        for (size_t i = 0; i < half; ++i) {
            const float angle =
                timestep * static_cast<float>(program.frequencies[i]);  // as PyTorch
            row[i] = std::cos(angle);
            row[half + i] = std::sin(angle);
        }
        row += program.time_channels;
    }
    return values;
}

}  // namespace adm
