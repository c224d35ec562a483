#include "arguments.h"

#include <adm.h>

#include <algorithm>
#include <array>
#include <functional>
#include <iostream>
#include <limits>
#include <map>
#include <sstream>

namespace adm_run {
namespace {

constexpr const char* help = R"(usage: adm-run MODEL.gguf -o OUT [options]

Sample images from a converted diffusion model.

  -o, --output OUT      a .png (a grid of all images), or a folder
  --num-samples N       default: 1, or one for each class
  --seed S              image i has seed S + i (default: 0)
  --sampler NAME        ddpm, ddim or dpmpp2m
  --steps N             network passes for each image
  --respacing TEXT      guided-diffusion's timestep_respacing: 250, 10,20,30 or ddim25
  --eta E               DDIM's share of fresh noise, 0 to 1
  --class K             a class, or several to take in turn (default: each image's seed chooses)
  --classifier C.gguf   guides each image toward its class
  --classifier-scale S  default: 1
  --low-res IN.png      an upsampler's input
  --width W, --height H default: as in training
  --batch-size N        images in one pass; it does not change them
  --device NAME         auto, cpu, cuda, vulkan or metal; cuda:1 picks one of several
  --threads N           default: the cores that the process may use
  --kernels NAME        portable, cuda, or an instruction set such as avx2
  --overwrite           replace whatever is in the way, but no input
  --quiet               show neither progress nor the summary
  --list-devices, --version, --help
)";

using Setter = std::function<void(const std::string&)>;

template <typename Number>
Number parse_number(const std::string& text, Number least = std::numeric_limits<Number>::lowest()) {
    std::istringstream stream(text);
    Number value{};
    const bool wraps = std::is_unsigned_v<Number> && text.find('-') != std::string::npos;
    if (wraps || !(stream >> value) || !(stream >> std::ws).eof() || value < least) {
        throw UsageError("'" + text + "' is not a number that it can take");
    }
    return value;
}

Setter count(int32_t& field) {
    return [&field](const std::string& text) { field = parse_number<int32_t>(text, 1); };
}

Setter word(std::string& field, const std::vector<std::string>& choices = {}) {
    return [&field, choices](const std::string& text) {
        if (text.empty() || (!choices.empty() && std::ranges::count(choices, text) == 0)) {
            throw UsageError("'" + text + "' is not a value that it can take");
        }
        field = text;
    };
}

std::vector<int32_t> parse_classes(const std::string& text) {
    std::vector<int32_t> classes;
    std::istringstream items(text + ",");
    for (std::string item; std::getline(items, item, ',');)
        classes.push_back(parse_number<int32_t>(item));
    return classes;
}

std::map<std::string, Setter> setters_of(Arguments& a) {
    return {
        {"-o", word(a.output)},
        {"--output", word(a.output)},
        {"--num-samples", count(a.num_samples)},
        {"--seed", [&a](const std::string& text) { a.seed = parse_number<uint64_t>(text); }},
        {"--sampler", word(a.sampler, {"ddpm", "ddim", "dpmpp2m"})},
        {"--steps", count(a.steps)},
        {"--respacing", [&a](const std::string& text) { a.respacing = text; }},
        {"--eta", [&a](const std::string& text) { a.eta = parse_number<double>(text); }},
        {"--class", [&a](const std::string& text) { a.classes = parse_classes(text); }},
        {"--classifier", word(a.classifier)},
        {"--classifier-scale",
         [&a](const std::string& text) { a.classifier_scale = parse_number<double>(text); }},
        {"--low-res", word(a.low_res)},
        {"--width", count(a.width)},
        {"--height", count(a.height)},
        {"--batch-size", count(a.batch_size)},
        {"--device", word(a.device)},
        {"--kernels", word(a.kernels)},
        {"--threads", count(a.threads)},
    };
}

void list_devices() {
    std::array<adm_device, 64> devices{};
    size_t count = 0;
    if (adm_list_devices(devices.data(), devices.size(), &count) != ADM_OK)
        throw std::runtime_error(adm_last_error());
    for (size_t i = 0; i < std::min(count, devices.size()); ++i) {
        std::cout << devices[i].name << "\t" << devices[i].description << "\t"
                  << devices[i].total_bytes / 1'000'000 << " MB\n";
    }
}

void check_together(const Arguments& a) {
    if (a.model.empty() || a.output.empty()) throw UsageError("give MODEL.gguf and -o OUT");
    if (a.steps != 0 && a.respacing) throw UsageError("give --steps or --respacing, not both");
    if (a.classifier_scale && a.classifier.empty())
        throw UsageError("--classifier-scale needs --classifier");
}

}  // namespace

std::optional<Arguments> parse_arguments(const std::vector<std::string>& words) {
    Arguments arguments;
    const auto setters = setters_of(arguments);
    for (auto next = words.begin(); next != words.end();) {
        const std::string& given = *next++;
        const size_t equals = given.find('=');
        const std::string name = given.substr(0, equals);
        if (given == "--help" || given == "-h" || given == "--version") {
            std::cout << (given == "--version" ? std::string("adm-gguf ") + adm_version() + "\n"
                                               : help);
            return std::nullopt;
        }
        if (given == "--list-devices") {
            list_devices();
            return std::nullopt;
        }
        if (given == "--quiet") {
            arguments.quiet = true;
        } else if (given == "--overwrite") {
            arguments.overwrite = true;
        } else if (setters.contains(name)) {
            if (equals == std::string::npos && next == words.end())
                throw UsageError(name + " needs a value");
            try {
                setters.at(name)(equals == std::string::npos ? *next++ : given.substr(equals + 1));
            } catch (const UsageError& error) {
                throw UsageError(name + ": " + error.what());
            }
        } else if (given.starts_with('-') || !arguments.model.empty()) {
            throw UsageError("'" + given + "' is not an option");
        } else {
            arguments.model = given;
        }
    }
    check_together(arguments);
    return arguments;
}

}  // namespace adm_run
