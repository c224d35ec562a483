#include "sampling/noise.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/workers.h"

namespace adm {
namespace {

constexpr size_t block = 16;
constexpr Index values_per_thread = 1 << 14;  // fewer do not repay starting one
constexpr double full_turn = 2 * std::numbers::pi;

// Box-Muller, in place, on uniform numbers j and j + 8.
void make_normal(std::span<float> values) {
    for (size_t j = 0; j < block / 2; ++j) {
        const float radius = std::sqrt(-2 * std::log(1 - values[j]));
        const float angle = static_cast<float>(full_turn) * values[j + block / 2];
        values[j] = radius * std::cos(angle);
        values[j + block / 2] = radius * std::sin(angle);
    }
}

}  // namespace

float Noise::uniform_float() { return static_cast<float>(engine_() & 0xFFFFFF) * 0x1p-24F; }

double Noise::uniform_double() {
    const uint64_t high = engine_();
    const uint64_t word = high << 32 | engine_();
    return static_cast<double>(word & ((uint64_t{1} << 53) - 1)) * 0x1p-53;
}

double Noise::normal_double() {
    if (const auto spare = std::exchange(spare_normal_, std::nullopt)) return *spare;
    const double angle = full_turn * uniform_double();
    const double radius = std::sqrt(-2 * std::log1p(-uniform_double()));
    spare_normal_ = radius * std::sin(angle);
    return radius * std::cos(angle);
}

void Noise::fill(std::span<float> values) {
    if (values.size() < block) {
        for (float& value : values) value = static_cast<float>(normal_double());
        return;
    }
    for (float& value : values) value = uniform_float();
    for (size_t i = 0; i + block <= values.size(); i += block) make_normal(values.subspan(i));
    if (values.size() % block != 0) {  // PyTorch draws the last 16 afresh
        for (float& value : values.last(block)) value = uniform_float();
        make_normal(values.last(block));
    }
}

Draws::Draws(uint64_t seed, const Shape& shape, int threads, bool ahead)
    : size_(shape.pixels() * shape.channels),
      threads_(static_cast<int>(std::clamp<Index>(shape.size() / values_per_thread, 1,
                                                  std::min<Index>(threads, shape.batch)))),
      ahead_(ahead) {
    for (Index i = 0; i < shape.batch; ++i) generators_.emplace_back(seed + i);
}

Images Draws::next() {
    Images z = coming_.valid() ? coming_.get() : draw();
    if (ahead_)
        coming_ = std::async(std::launch::async | std::launch::deferred, &Draws::draw, this);
    return z;
}

Images Draws::draw() {
    Images z(size_ * generators_.size());
    Crew(threads_).run(std::ssize(generators_), [&](Index image, int /*thread*/) {
        generators_[image].fill(std::span(z).subspan(image * size_, size_));
    });
    return z;
}

int32_t label_of_seed(uint64_t seed, int64_t class_count, int64_t null_class) {
    const bool skips = null_class >= 0 && null_class < class_count && class_count > 1;
    const int64_t drawn =
        std::mt19937(static_cast<uint32_t>(seed))() % (class_count - (skips ? 1 : 0));
    return static_cast<int32_t>(drawn + (skips && drawn >= null_class ? 1 : 0));
}

}  // namespace adm
