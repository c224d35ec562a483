#include "sampling/schedule.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace adm {
namespace {

template <typename... Parts>
[[noreturn]] void refuse(std::string_view respacing, const Parts&... cause) {
    fail(Fault::argument, "the respacing '", respacing, "' ", cause...);
}

void check_count(Index count, Index total) {
    if (count >= 1 && count <= total) return;
    fail(Fault::argument, count, " steps were asked for, and the model was trained on ", total,
         "; use 1 to ", total);
}

Index parse_count(std::string_view text, std::string_view respacing) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    text = text.substr(0, text.find_last_not_of(' ') + 1);
    Index count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (error != std::errc() || end != text.data() + text.size() || count < 0) {
        refuse(respacing, "is not understood; write it like 250, 10,20,30 or ddim25");
    }
    return count;
}

// The running sum and the rounding of halves to even are guided-diffusion's, and decide some steps.
void append_spread(std::vector<Index>& timesteps, Index first, Index size, Index count) {
    const double stride =
        count > 1 ? static_cast<double>(size - 1) / static_cast<double>(count - 1) : 1;
    double position = 0;
    for (Index i = 0; i < count; ++i) {
        timesteps.push_back(first + std::llrint(position));
        position += stride;
    }
}

std::vector<Index> whole_strides(Index total, Index count, std::string_view respacing) {
    const Index stride = divide_up(total, std::clamp<Index>(count, 1, total));
    if (divide_up(total, stride) != count) {
        refuse(respacing, "has no whole stride over the model's ", total,
               " steps; ask for a plain number of steps instead");
    }
    std::vector<Index> timesteps;
    for (Index t = 0; t < total; t += stride) timesteps.push_back(t);
    return timesteps;
}

}  // namespace

std::vector<Index> spread_timesteps(Index total, Index count) {
    check_count(count, total);
    if (count == 1) return {total - 1};  // a run starts from pure noise
    std::vector<Index> timesteps;
    append_spread(timesteps, 0, total, count);
    return timesteps;
}

std::vector<Index> strided_timesteps(Index total, Index count) {
    std::vector<Index> timesteps = spread_timesteps(total, count);
    for (Index i = 0; count > 1 && i < count; ++i) timesteps[i] = i * total / count;
    return timesteps;
}

std::vector<Index> respace_timesteps(Index total, std::string_view respacing) {
    if (respacing.empty()) return spread_timesteps(total, total);
    if (respacing.starts_with("ddim")) {
        return whole_strides(total, parse_count(respacing.substr(4), respacing), respacing);
    }
    const Index sections = std::ranges::count(respacing, ',') + 1;
    std::vector<Index> timesteps;
    std::string_view rest = respacing;
    for (Index section = 0, first = 0; section < sections; ++section) {
        const size_t comma = rest.find(',');
        const Index count = parse_count(rest.substr(0, comma), respacing);
        const Index size = total / sections + (section < total % sections ? 1 : 0);
        if (count > size) {
            refuse(respacing, "takes ", count, " steps from a section of ", size,
                   "; ask for fewer");
        }
        append_spread(timesteps, first, size, count);
        first += size;
        rest.remove_prefix(comma + 1);
    }
    if (timesteps.empty()) refuse(respacing, "leaves no steps; ask for at least one");
    return timesteps;
}

std::vector<Level> at_steps(const Schedule& schedule, const std::vector<Index>& ascending) {
    std::vector<Level> levels;
    for (auto step = ascending.rbegin(); step != ascending.rend(); ++step)
        levels.push_back(schedule.at_step(*step));
    return levels;
}

std::vector<Level> even_levels(const Schedule& schedule, Index count) {
    return at_steps(schedule, spread_timesteps(schedule.steps(), count));
}

// A step to the lowest level would be by far the longest in log SNR, and would overshoot.
std::vector<Level> even_levels_ending_early(const Schedule& schedule, Index count) {
    constexpr Index short_run = 20;
    if (count < 2 || count >= std::min(short_run, schedule.steps()))
        return even_levels(schedule, count);
    const Index lowest = std::llround(0.15 * static_cast<double>(schedule.steps() / count));
    std::vector<Index> timesteps;
    append_spread(timesteps, lowest, schedule.steps() - lowest, count);
    return at_steps(schedule, timesteps);
}

// The time t, from 0 to 1, is that of DDPM's linear schedule: log(1 + sigma^2) = 0.1 t + 9.95 t^2.
// So a run starts at a sigma of about 170 at most. A cosine schedule goes on to 20,000, where the
// estimate is the network's error, magnified. docs/sampling.md has the measurements behind the
// constants.
std::vector<Level> fitted_levels(const Schedule& schedule, Index count) {
    check_count(count, schedule.steps());
    const auto time_of = [](double sigma) {
        return (std::sqrt(0.01 + 39.8 * std::log1p(sigma * sigma)) - 0.1) / 19.9;
    };
    const auto passes = static_cast<double>(count);
    const double first = std::min(time_of(schedule.sigmas().back()), 1.01);
    const double last = std::max(time_of(schedule.sigmas().front()), 0.1 * first / passes);
    const double bend = std::clamp(0.7 + 0.04 * passes, 1.0, 1.3);
    std::vector<Level> levels;
    for (Index i = 0; i < count; ++i) {
        const double share = static_cast<double>(i) / std::max(passes - 1, 1.0);
        const double t =
            std::pow(std::lerp(std::pow(first, 1 / bend), std::pow(last, 1 / bend), share), bend);
        levels.push_back(schedule.at_sigma(std::sqrt(std::expm1(0.1 * t + 9.95 * t * t))));
    }
    return levels;
}

Schedule::Schedule(const DiffusionConfig& config) {
    double alpha_bar = 1;
    for (const double beta : config.betas) {
        alpha_bar *= 1 - beta;
        levels_.push_back({std::sqrt(alpha_bar), std::sqrt(1 - alpha_bar),
                           static_cast<float>(levels_.size()) * config.timestep_scale});
        sigmas_.push_back(levels_.back().sigma());
    }
}

Level Schedule::at_sigma(double sigma) const {
    if (!(sigma >= 0 && std::isfinite(sigma)))
        fail(Fault::argument, "a sigma is ", sigma, "; use finite numbers, from 0 up");
    const Index above = std::ranges::lower_bound(sigmas_, sigma) - sigmas_.begin();
    const Level& low = levels_[std::max<Index>(above - 1, 0)];
    const Level& high = levels_[std::min(above, steps() - 1)];
    const double share =
        &low == &high ? 0 : std::log(sigma / low.sigma()) / std::log(high.sigma() / low.sigma());
    const double size = std::hypot(1, sigma);
    return {1 / size, sigma / size,
            static_cast<float>(std::lerp(low.timestep, high.timestep, share))};
}

}  // namespace adm
