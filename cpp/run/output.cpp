#include "output.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <random>
#include <stdexcept>
#include <system_error>

namespace adm_run {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& target, const std::error_code& cause) {
    throw std::runtime_error(
        target.string() + ": cannot be written (" + cause.message() +
        "); check that its folder exists, is writable and has enough free space");
}

std::error_code last_error() { return {errno, std::generic_category()}; }

fs::path resolved(const fs::path& target) { return fs::weakly_canonical(fs::absolute(target)); }

}  // namespace

bool names_folder(const std::string& output) {
    std::string suffix = fs::path(output).extension().string();
    std::ranges::transform(suffix, suffix.begin(), [](unsigned char c) { return std::tolower(c); });
    if (suffix == ".png") return false;
    if (suffix.empty() || fs::is_directory(output)) return true;
    throw std::runtime_error(output +
                             ": the output's kind is unknown; end it in .png or a slash (`python "
                             "-m runtime_bridge sample` also writes .npz)");
}

void check_target(const fs::path& target, const std::vector<std::string>& inputs) {
    if (access(resolved(target).parent_path().c_str(), W_OK) != 0)
        cannot_write(target, last_error());
    if (!fs::exists(target)) return;
    if (!fs::is_regular_file(target)) {
        throw std::runtime_error(target.string() +
                                 ": the output is not a regular file; name a file to write");
    }
    if (std::ranges::any_of(inputs, [&](const std::string& input) {
            return !input.empty() && fs::equivalent(input, target);
        })) {
        throw std::runtime_error(target.string() +
                                 ": the output is the input; name another file to write");
    }
}

void save(const fs::path& target, const Picture& picture, const Record& record) {
    const fs::path final = resolved(target);  // a link stays a link
    const fs::path partial =
        final.parent_path() / (".adm-run." + std::to_string(std::random_device()()) + ".part");
    FILE* file = std::fopen(partial.c_str(), "wbx");
    if (file == nullptr) cannot_write(target, last_error());
    std::error_code cause;
    try {
        write_png(file, picture, record);
    } catch (const std::system_error& error) {
        cause = error.code() ? error.code() : std::make_error_code(std::errc::io_error);
    }
    if (std::fclose(file) != 0 && !cause) cause = last_error();
    if (!cause && fs::exists(final))
        fs::permissions(partial, fs::status(final).permissions(), cause);
    if (!cause) fs::rename(partial, final, cause);
    if (!cause) return;
    std::remove(partial.c_str());
    cannot_write(target, cause);
}

}  // namespace adm_run
