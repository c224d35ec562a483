#include "api/ends.h"

#include <algorithm>
#include <bit>

#include "base/workers.h"
#include "sampling/windows.h"

namespace adm {
namespace {

Images affine(Images x, double factor, double shift) {
    if (factor == 1 && shift == 0) return x;
    for (float& value : x) value = static_cast<float>(factor * value + shift);
    return x;
}

// `codes` is [channel][code]. Distances are not negative, so their bits order them too, and the
// search for the least is vectorised.
Index nearest_code(const float* latent, Index stride, std::span<const float> codes,
                   std::span<float> distances) {
    return vectorised([=] {
        std::ranges::fill(distances, 0.0F);
        for (size_t channel = 0; channel < codes.size() / distances.size(); ++channel) {
            const float value = latent[channel * stride];
            const float* own = &codes[channel * distances.size()];
            for (size_t i = 0; i < distances.size(); ++i)
                distances[i] += (own[i] - value) * (own[i] - value);
        }
        int32_t least = INT32_MAX;
        for (const float distance : distances)
            least = std::min(least, std::bit_cast<int32_t>(distance));
        auto first = static_cast<int32_t>(distances.size() - 1);
        for (int32_t i = 0; i < static_cast<int32_t>(distances.size()); ++i)
            first = std::min(first, std::bit_cast<int32_t>(distances[i]) == least ? i : INT32_MAX);
        return first;
    });
}

Images quantised(const Planes& latents, std::span<const float> codes, int threads) {
    const Shape& shape = latents.shape;
    const Index count = std::ssize(codes) / shape.channels;
    Images result(shape.size());
    Crew(threads).run(shape.batch * shape.height, [&](Index row, int /*thread*/) {
        std::vector<float> distances(count);
        const Index start =
            (row / shape.height * shape.channels * shape.height + row % shape.height) * shape.width;
        for (Index at = start; at < start + shape.width; ++at) {
            const Index code = nearest_code(latents.data + at, shape.pixels(), codes, distances);
            for (Index channel = 0; channel < shape.channels; ++channel)
                result[at + channel * shape.pixels()] = codes[channel * count + code];
        }
    });
    return result;
}

Images in_tiles(adm_model& model, Network& coder, const Planes& x, Scales scales,
                const KeepGoing& keep_going) {
    const Shape state{1, x.shape.height / scales.in, x.shape.width / scales.in};
    const Shape usual = model.config.window();
    const Shape tile{1, std::min(state.height, usual.height), std::min(state.width, usual.width)};
    const Index channels = coder.program().result().channels;
    const Index most =
        coder.usual_batch(tile.pixels() * scales.in * scales.in * scales.out * scales.out);
    return blended(x, whole_canvas(state, tile).windows, most, channels, scales,
                   [&](const Planes& tiles, std::span<const Index> /*images*/, Index /*fresh*/) {
                       Images out(coder.out_size(tiles.shape));
                       model.forward(coder, {tiles}, out.data(), keep_going);
                       return out;
                   });
}

}  // namespace

Images in_range(Images pictures, const DataRange& range) {
    return affine(std::move(pictures), range.radius(), range.middle());
}

Images state_of(adm_model& model, const Planes& pictures, const KeepGoing& keep_going) {
    if (!model.decoder)
        return in_range({pictures.values().begin(), pictures.values().end()}, model.config.range);
    if (!model.encoder) {
        fail(Fault::argument, model.file.path(),
             ": this model's job needs no encoder, so the file has none; use another model to "
             "encode");
    }
    return in_tiles(model, *model.encoder, pictures, {.in = model.config.scale()}, keep_going);
}

Images pictures_of(adm_model& model, const Planes& state, const KeepGoing& keep_going) {
    const DataRange& range = model.config.range;
    Images x = model.codes.empty() ? Images(state.values().begin(), state.values().end())
                                   : quantised(state, model.codes, model.backend.threads());
    if (!model.decoder)
        return affine(std::move(x), 1 / range.radius(), -range.middle() / range.radius());
    return in_tiles(model, *model.decoder, {state.shape, x.data()}, {.out = model.config.scale()},
                    keep_going);
}

}  // namespace adm
