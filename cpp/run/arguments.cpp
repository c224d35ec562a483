#include "arguments.h"

#include <algorithm>
#include <functional>
#include <iomanip>
#include <limits>
#include <map>
#include <sstream>

namespace adm_run {
namespace {

struct Option {
    std::string flag;  // with its value's placeholder, if it takes one
    std::string help;
    std::function<void(const char*)> set;
};

template <typename Row>
std::vector<Row> listed(adm_status (*list)(Row*, size_t, size_t*)) {
    size_t count = 0;
    check(list(nullptr, 0, &count));
    std::vector<Row> rows(count);
    check(list(rows.data(), rows.size(), &count));
    return rows;
}

bool is_among(const std::string& word, const std::string& list) {
    return word.find(',') == std::string::npos &&
           ("," + list + ",").find("," + word + ",") != std::string::npos;
}

template <typename Number>
Number number(const std::string& text, Number least = std::numeric_limits<Number>::lowest()) {
    std::istringstream stream(text);
    Number value{};
    const bool wraps = std::is_unsigned_v<Number> && text.find('-') != std::string::npos;
    if (wraps || !(stream >> value) || !(stream >> std::ws).eof() || value < least)
        throw UsageError("'" + text + "' is not a number that it can take");
    return value;
}

template <typename Number>
std::vector<Number> numbers(const std::string& text) {
    std::vector<Number> values;
    std::istringstream items(text + ",");
    for (std::string item; std::getline(items, item, ',');) values.push_back(number<Number>(item));
    return values;
}

void set_field(Arguments& a, const adm_option& option, const char* text) {
    void* field = reinterpret_cast<std::byte*>(&a.sampling) + option.offset;
    const std::string type = option.type;
    if (option.choices != nullptr && !is_among(text, option.choices))
        throw UsageError("'" + std::string(text) + "' is not one of " + option.choices);
    if (type == "whole")
        *static_cast<int32_t*>(field) = number(text, static_cast<int32_t>(option.least));
    if (type == "seed") *static_cast<uint64_t*>(field) = number<uint64_t>(text);
    if (type == "real") *static_cast<double*>(field) = number<double>(text);
    if (type == "text") *static_cast<const char**>(field) = text;
    if (type == "labels") a.classes = numbers<int32_t>(text);
    if (type == "model") a.classifier = text;
    if (type == "reals") {
        a.sigmas = numbers<double>(text);
        *static_cast<adm_reals*>(field) = {a.sigmas.data(), static_cast<int32_t>(a.sigmas.size())};
    }
}

std::vector<Option> options_of(Arguments& a) {
    const auto into = [](auto& field) { return [&field](const char* text) { field = text; }; };
    std::vector<Option> options{
        {"--output OUT", "or -o: a .png (a grid of all images), or a folder", into(a.output)}};
    for (const adm_option& option : listed(adm_list_options)) {
        if (option.flag == nullptr ||
            (option.tasks != nullptr && !is_among("generate", option.tasks)))
            continue;
        const std::string choices =
            option.choices != nullptr ? std::string(option.choices) + "; " : "";
        options.push_back(
            {option.flag, choices + option.help, std::bind_front(set_field, std::ref(a), option)});
    }
    options.insert(
        options.end(),
        {{"--condition IN.png", "what the model is given", into(a.condition)},
         {"--low-res IN.png", "the same, for an upsampler", into(a.condition)},
         {"--device NAME",
          "cpu, cuda, vulkan or metal; cuda:1 picks one (default: auto, a GPU if any)",
          into(a.loading.device)},
         {"--threads N", "default: the cores that the process may use",
          [&a](const char* text) { a.loading.threads = number(text, 1); }},
         {"--kernels NAME", "portable, cuda, or an instruction set such as avx2 (default: auto)",
          into(a.loading.kernels)},
         {"--precision NAME", "exact or fast (default: fast, unless the file is f32)",
          into(a.loading.precision)},
         {"--overwrite", "replace whatever is in the way, but no input"},
         {"--quiet", "show neither progress nor the summary"},
         {"--list-devices", "show them, and exit"},
         {"--version", "show the version, and exit"},
         {"--help", "show this list, and exit"}});
    return options;
}

std::string requested_text(const Arguments& a, const std::vector<Option>& options) {
    std::ostringstream text;
    if (a.has("--help")) {
        text << "usage: adm-run MODEL.gguf -o OUT [options]\n\nSample images from a converted "
                "diffusion model.\n\n";
        for (const Option& option : options)
            text << "  " << std::left << std::setw(22) << option.flag << option.help << "\n";
    } else if (a.has("--version")) {
        text << "adm-gguf " << adm_version() << "\n";
    } else if (a.has("--list-devices")) {
        for (const adm_device& device : listed(adm_list_devices))
            text << device.name << "\t" << device.description << "\t"
                 << device.total_bytes / 1'000'000 << " MB\n";
    }
    return text.str();
}

// The option that shares most pairs of letters with `name`, if that is most of them.
std::string suggestion(const std::string& name, const std::map<std::string, const Option*>& named) {
    std::string best;
    double best_share = 0.6;
    for (const auto& [other, option] : named) {
        double shared = 0;
        for (size_t i = 1; i + 1 < name.size(); ++i)
            shared += other.find(name.substr(i, 2)) != std::string::npos ? 1 : 0;
        const double share = 2 * shared / static_cast<double>(name.size() + other.size() - 3);
        if (share > best_share && other != name)
            std::tie(best, best_share) = std::pair(other, share);
    }
    return best.empty() ? "" : " (did you mean " + best + "?)";
}

void check_together(const Arguments& a) {
    if (a.model.empty() || a.output.empty()) throw UsageError("give MODEL.gguf and -o OUT");
    if (int{a.has("--steps")} + int{a.has("--respacing")} + int{a.has("--sigmas")} > 1)
        throw UsageError("give only one of --steps, --respacing and --sigmas");
    if (a.has("--classifier-scale") && !a.has("--classifier"))
        throw UsageError("--classifier-scale needs --classifier");
}

}  // namespace

void check(adm_status status) {
    if (status != ADM_OK) throw std::runtime_error(adm_last_error());
}

Arguments::Arguments(std::span<const std::string> words) {
    adm_sample_options_init(&sampling, sizeof sampling);
    const std::vector<Option> options = options_of(*this);
    std::map<std::string, const Option*> named{{"-o", &options.front()}, {"-h", &options.back()}};
    for (const Option& option : options)
        named[option.flag.substr(0, option.flag.find(' '))] = &option;
    for (auto next = words.begin(); next != words.end();) {
        const std::string_view word = *next++;
        std::string name(word.substr(0, word.find('=')));
        std::ranges::replace(name, '_', '-');
        const bool has_value = name.size() < word.size();
        if (!word.starts_with('-') && model.empty()) {
            model = word;
            continue;
        }
        if (!named.contains(name) || (has_value && !named[name]->set))
            throw UsageError("'" + std::string(word) + "' is not an option" +
                             suggestion(name, named));
        const Option& option = *named[name];
        given.insert(option.flag.substr(0, option.flag.find(' ')));
        if (!option.set) continue;
        if (!has_value && next == words.end()) throw UsageError(name + " needs a value");
        try {
            option.set(has_value ? &word[name.size()] + 1 : (next++)->c_str());
        } catch (const UsageError& error) {
            throw UsageError(name + ": " + error.what());
        }
    }
    text = requested_text(*this, options);
    if (text.empty()) check_together(*this);
}

}  // namespace adm_run
