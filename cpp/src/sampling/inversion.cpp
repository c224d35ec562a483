#include "sampling/inversion.h"

#include <algorithm>
#include <map>

namespace adm {
namespace {

// A short walk strays from the true path, most of all for a photograph, so that the way up is not
// its inverse. docs/python.md has the measurements.
Index corrections(const Sampler& sampler, const Walk& down) {
    return sampler.inversion == Sampler::corrected ? std::min<Index>(3, 44 / down.steps()) : 0;
}

// What to add to `start`, so that the walk ends nearer to the image. What it misses by is carried
// up beside the walk's own path, whose errors then cancel: Zadunaisky 1976, defect correction.
Images correction(const Sampler& sampler, Walk down, Walk up, const Images& start,
                  const Images& image) {
    std::map<double, std::pair<Images, Images>> path;  // x and x0, by the noise
    const Denoiser denoise = down.denoise;
    down.denoise = [&](const Images& x, const Level& level) {
        Estimate found = denoise(x, level);
        path[level.noise] = {x, found.x0};
        return found;
    };
    up.denoise = [&](const Images& offset, const Level& level) {
        const auto& [x, x0] = path.at(level.noise);
        return Estimate{sum(1 * denoise(sum(1 * x, 1 * offset), level).x0, -1 * x0)};
    };
    return sampler_named("heun").walk(up, sum(1 * image, -1 * sampler.walk(down, start)));
}

}  // namespace

Images inverted(const Sampler& sampler, const Walk& down, const Images& image) {
    Walk up = down;
    up.levels.pop_back();
    std::ranges::reverse(up.levels);
    Images x = sampler.walk(up, image);
    for (Index i = 0; i < corrections(sampler, down); ++i)
        x = sum(1 * x, 1 * correction(sampler, down, up, x, image));
    return x;
}

Index passes_to_invert(const Sampler& sampler, const Walk& down) {
    const Index rises = down.steps() - 1;
    return rises * down.repeats + corrections(sampler, down) * (down.passes() + 2 * rises);
}

}  // namespace adm
