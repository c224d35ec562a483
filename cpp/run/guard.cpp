#include "guard.h"

#include <algorithm>
#include <cerrno>
#include <iomanip>
#include <random>
#include <set>
#include <sstream>
#include <stdexcept>
#include <system_error>

#include "base/platform.h"

namespace adm_run {
namespace {

namespace fs = std::filesystem;
namespace platform = adm::platform;

[[noreturn]] void cannot_write(const fs::path& target, const std::error_code& cause) {
    throw std::runtime_error(
        platform::text_of(target) + ": cannot be written (" + cause.message() +
        "); check that its folder exists, is writable and has enough free space");
}

std::error_code last_error() { return {errno, std::generic_category()}; }

fs::path resolved(const fs::path& target) { return fs::weakly_canonical(fs::absolute(target)); }

// A partial file is .NAME.HEX.part, as in Python, so that each removes what the other left.
constexpr size_t name_length = 40;
constexpr int hex_digits = 8;
constexpr std::string_view partial_suffix = ".part";

std::string shortened(std::string name) {
    std::erase_if(name, [](unsigned char c) { return c > 127; });
    return name.substr(0, name_length);
}

fs::path partial_beside(const fs::path& final) {
    std::ostringstream name;
    name << '.' << shortened(platform::text_of(final.filename())) << '.' << std::hex
         << std::setfill('0') << std::setw(hex_digits) << std::random_device()() << partial_suffix;
    return final.parent_path() / name.str();
}

void discard(const fs::path& partial) {
    std::error_code ignored;
    fs::remove(partial, ignored);
}

std::string differences(Record saved, Record ours) {
    std::set<std::string> names;
    for (const Record* record : {&saved, &ours}) {
        for (const auto& [name, value] : *record) names.insert(name);
    }
    for (const char* name : {"model", "classifier", "Software"}) names.erase(name);  // by checksum
    std::string changed;
    for (const std::string& name : names) {
        if (saved.contains(name) == ours.contains(name) && saved[name] == ours[name]) continue;
        changed += (changed.empty() ? "" : ", ") + name.substr(0, name.find("_checksum"));
    }
    return changed;
}

}  // namespace

std::vector<std::string> names_in(const fs::path& folder) {
    if (!platform::is_writable(folder)) cannot_write(folder, last_error());
    std::vector<std::string> names;
    std::error_code unlisted;  // saving checks each name again
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, unlisted))
        names.push_back(platform::text_of(entry.path().filename()));
    return names;
}

void remove_leftovers(const fs::path& folder,
                      const std::function<bool(const std::string&)>& is_ours) {
    constexpr size_t tail = 1 + hex_digits + partial_suffix.size();
    for (const std::string& name : names_in(folder)) {
        if (name.size() <= tail || !name.starts_with('.') || !name.ends_with(partial_suffix) ||
            name.find_last_not_of("0123456789abcdef", name.size() - partial_suffix.size() - 1) !=
                name.size() - tail ||
            !is_ours(name.substr(1, name.size() - tail - 1))) {
            continue;
        }
        platform::File file =
            platform::open(folder / platform::path_of(name), platform::Access::update);
        if (!file || !platform::lock(file.get())) continue;
        file.reset();
        discard(folder / platform::path_of(name));
    }
}

void Guard::check(const fs::path& target, const Record& record) const {
    if (!fs::exists(target)) return;
    const auto refuse = [&](const std::string& cause) {
        throw std::runtime_error(platform::text_of(target) + ": " + cause);
    };
    if (!fs::is_regular_file(target))
        refuse("the output is not a regular file; name a file to write");
    for (const std::string& input : inputs) {
        if (!input.empty() && fs::equivalent(platform::path_of(input), target))
            refuse("the output is the input; name another file to write");
    }
    if (overwrite || (!in_folder && fs::is_empty(target))) return;
    const std::string remedy = "; name another output, or give --overwrite";
    const Record saved = read_record(platform::text_of(target));
    if (saved.empty()) refuse("it exists, and is not a whole PNG of ours" + remedy);
    const std::string changed = in_folder ? differences(saved, record) : "";
    if (!changed.empty()) refuse("it is from a run with another " + changed + remedy);
}

void Guard::claim(const fs::path& target) const {
    const fs::path final = resolved(target);
    if (!platform::is_writable(final.parent_path())) cannot_write(target, last_error());
    check(target, {});
    remove_leftovers(final.parent_path(), [&](const std::string& name) {
        return name == shortened(platform::text_of(final.filename()));
    });
}

void Guard::save(const fs::path& target, const Picture& picture, const Record& record) const {
    const fs::path final = resolved(target);  // a link stays a link
    const fs::path partial = partial_beside(final);
    try {
        {
            const platform::File file = platform::open(partial, platform::Access::create);
            if (!file) throw std::system_error(last_error());
            platform::lock(file.get());  // without locks, nobody can take it for a leftover either
            write_png(file.get(), picture, record);
            // Durable, since a later run takes it as finished.
            if (!platform::flush_to_disk(file.get())) throw std::system_error(last_error());
        }
        check(target, record);  // a file may have appeared meanwhile
        if (fs::exists(final)) fs::permissions(partial, fs::status(final).permissions());
        fs::rename(partial, final);
    } catch (const std::system_error& error) {
        discard(partial);
        cannot_write(target, error.code() ? error.code() : make_error_code(std::errc::io_error));
    } catch (...) {
        discard(partial);
        throw;
    }
}

}  // namespace adm_run
