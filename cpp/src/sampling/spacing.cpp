#include "sampling/spacing.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace adm {
namespace {

constexpr Index most_continuous_steps = 100000;
// At a sigma of about 170. A cosine schedule goes on to 20,000, where the estimate is the network's
// error, magnified.
constexpr double latest_time = 1.01;

template <typename... Parts>
[[noreturn]] void refuse(std::string_view respacing, const Parts&... cause) {
    fail(Fault::argument, "the respacing '", respacing, "' ", cause...);
}

void check_count(Index count, const Schedule& schedule) {
    const Index most = schedule.is_continuous() ? most_continuous_steps : schedule.steps();
    if (count >= 1 && count <= most) return;
    fail(Fault::argument, count, " steps were asked for, and the model ",
         schedule.is_continuous() ? "takes at most " : "was trained on ", most, "; use 1 to ",
         most);
}

double share_of(Index i, Index count) {
    return static_cast<double>(i) / static_cast<double>(std::max<Index>(count - 1, 1));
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

// Ascending indices into the `total` training steps.
std::vector<Index> spread_timesteps(Index total, Index count) {
    if (count == 1) return {total - 1};  // a run starts from pure noise
    std::vector<Index> timesteps;
    append_spread(timesteps, 0, total, count);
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

}  // namespace

std::vector<Level> respaced_levels(const Schedule& schedule, std::string_view respacing) {
    if (schedule.is_continuous())
        refuse(respacing,
               "counts the steps of training, and this model has none; give steps or sigmas");
    return at_steps(schedule, respace_timesteps(schedule.steps(), respacing));
}

std::vector<Level> even_levels(const Schedule& schedule, Index count) {
    if (schedule.is_continuous()) return karras_levels(schedule, count);
    check_count(count, schedule);
    return at_steps(schedule, spread_timesteps(schedule.steps(), count));
}

std::vector<Level> strided_levels(const Schedule& schedule, Index count) {
    std::vector<Level> levels = even_levels(schedule, count);
    for (Index i = 0; !schedule.is_continuous() && count > 1 && i < count; ++i)
        levels[count - 1 - i] = schedule.at_step(i * schedule.steps() / count);
    return levels;
}

// A step to the lowest level would be by far the longest in log SNR, and would overshoot.
std::vector<Level> even_levels_ending_early(const Schedule& schedule, Index count) {
    constexpr Index short_run = 20;
    if (count < 2 || count >= std::min(short_run, schedule.steps()))
        return even_levels(schedule, count);
    const Index stride = schedule.steps() / count;
    const Index lowest = std::llround(0.15 * static_cast<double>(stride));
    std::vector<Index> timesteps;
    append_spread(timesteps, lowest, schedule.steps() - lowest, count);
    return at_steps(schedule, timesteps);
}

// docs/sampling.md has the measurements behind the constants.
std::vector<Level> linear_time_levels(const Schedule& schedule, Index count) {
    check_count(count, schedule);
    const auto passes = static_cast<double>(count);
    const double first = std::min(linear_time(schedule.greatest_sigma()), latest_time);
    const double last = std::max(linear_time(schedule.least_sigma()), 0.1 * first / passes);
    const double bend = std::clamp(0.7 + 0.04 * passes, 1.0, 1.3);
    std::vector<Level> levels;
    for (Index i = 0; i < count; ++i) {
        const double root =
            std::lerp(std::pow(first, 1 / bend), std::pow(last, 1 / bend), share_of(i, count));
        levels.push_back(schedule.at_sigma(sigma_of_linear_time(std::pow(root, bend))));
    }
    return levels;
}

std::vector<Level> fitted_levels(const Schedule& schedule, Index /*count*/) {
    std::vector<Level> levels;
    for (const double sigma : schedule.config().fitted.sigmas)
        levels.push_back(schedule.at_sigma(sigma));
    return levels;
}

// Karras et al. 2022, equation 5, with a rho of 7.
std::vector<Level> karras_levels(const Schedule& schedule, Index count) {
    check_count(count, schedule);
    const double first =
        std::pow(std::min(schedule.greatest_sigma(),
                          schedule.is_continuous() ? INFINITY : sigma_of_linear_time(latest_time)),
                 1.0 / 7);
    const double last = std::pow(schedule.least_sigma(), 1.0 / 7);
    std::vector<Level> levels(count);
    for (Index i = 0; i < count; ++i)
        levels[i] = schedule.at_sigma(std::pow(std::lerp(first, last, share_of(i, count)), 7));
    return levels;
}

std::vector<Level> euler_levels(const Schedule& schedule, Index count) {
    if (!schedule.parameterisation().is_straight) return karras_levels(schedule, count);
    check_count(count, schedule);
    std::vector<Level> levels(count);
    for (Index i = 0; i < count; ++i)
        levels[i] = schedule.at(static_cast<double>(i), static_cast<double>(count - i));
    return levels;
}

// At the lowest level such a model changes nothing, so that one is left out.
std::vector<Level> consistency_levels(const Schedule& schedule, Index count) {
    check_count(count, schedule);
    std::vector<Level> levels = karras_levels(schedule, count + 1);
    levels.pop_back();
    if (count == 2) levels[1] = schedule.at_sigma(schedule.config().second_sigma);
    return levels;
}

std::vector<Level> geometric_levels(const Schedule& schedule, Index count, double first,
                                    double last) {
    first = std::min({first, schedule.greatest_sigma(), sigma_of_linear_time(latest_time)});
    last = std::min(std::max(last, schedule.least_sigma()), first / 2);
    std::vector<Level> levels(count);
    for (Index i = 0; i < count; ++i)
        levels[i] = schedule.at_sigma(first * std::pow(last / first, share_of(i, count)));
    return levels;
}

}  // namespace adm
