// All that differs between Linux, macOS, Windows and the web, for the library and for adm-run.
// Paths and other texts are UTF-8 everywhere.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace adm::platform {

int process_id();
int allowed_cores();  // by the affinity mask
double installed_bytes();
double held_bytes();  // by this process, less what the system can drop

// Zeroed and aligned, or null.
void* allocate_pages(size_t bytes);
void free_pages(void* pages, size_t bytes);
// Where there are any. They spare page faults and TLB misses.
void prefer_huge_pages(void* memory, size_t bytes);

// Two strings for each thread. MinGW frees a thread_local object before it destroys it.
std::string& text_of_thread(size_t which);

// The standard library's own conversions lose characters on Windows.
std::filesystem::path path_of(const std::string& text);
std::string text_of(const std::filesystem::path& path);

struct FileCloser {
    void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, FileCloser>;

enum class Access : uint8_t { read, update, create };  // the last fails if the file exists
// These set errno when they fail. No child process inherits a file.
File open(const std::filesystem::path& path, Access access);
// From several threads at once. Gives the count, which is less at the file's end, or -1.
int64_t read_at(FILE* file, uint64_t offset, std::span<std::byte> into);
bool flush_to_disk(FILE* file);
bool is_writable(const std::filesystem::path& folder);
// Until it is closed. Windows needs none, since it removes no file that is open.
bool lock(FILE* file);

bool shows_errors_on_terminal();
// The words after the program's name. It also makes the console take UTF-8.
std::vector<std::string> start_command(int count, char** words);
// For Ctrl-C and its like, unless they are being ignored, as under nohup.
void on_interruption(void (*handle)(int signal));

}  // namespace adm::platform
