#include "base/platform.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#ifdef _WIN32
#include <io.h>
#include <windows.h>
// These need the one above.
#include <psapi.h>
#include <shellapi.h>
#else
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#endif
#ifdef __APPLE__
#include <mach/mach.h>
#elif defined(__EMSCRIPTEN__)
#include <malloc.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <thread>

namespace adm::platform {

int process_id() { return getpid(); }

std::string& text_of_thread(size_t which) {
    using Texts = std::array<std::string, 2>;
    static const pthread_key_t key = [] {
        pthread_key_t made{};
        pthread_key_create(&made, [](void* texts) { delete static_cast<Texts*>(texts); });
        return made;
    }();
    if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new Texts);
    return static_cast<Texts*>(pthread_getspecific(key))->at(which);
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr size_t huge_page = size_t{2} << 20;
    if (std::align(huge_page, huge_page, memory, bytes) != nullptr)
        madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
}

bool shows_errors_on_terminal() { return isatty(STDERR_FILENO) != 0; }

#ifdef _WIN32

int allowed_cores() {
    DWORD_PTR own = 0;
    DWORD_PTR all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
    return own != 0 ? std::popcount(own) : static_cast<int>(std::thread::hardware_concurrency());
}

double installed_bytes() {
    MEMORYSTATUSEX status{.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return static_cast<double>(status.ullTotalPhys);
}

double held_bytes() {
    PROCESS_MEMORY_COUNTERS counters{};
    GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
    return static_cast<double>(counters.WorkingSetSize);
}

void* allocate_pages(size_t bytes) {
    return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void free_pages(void* pages, size_t /*bytes*/) { VirtualFree(pages, 0, MEM_RELEASE); }

std::filesystem::path path_of(const std::string& text) {
    std::wstring wide(text.size(), L'\0');
    wide.resize(
        MultiByteToWideChar(CP_UTF8, 0, text.data(), text.size(), wide.data(), wide.size()));
    return wide;
}

std::string text_of(const std::filesystem::path& path) {
    const std::wstring& wide = path.native();
    std::string text(3 * wide.size(), '\0');
    text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), wide.size(), text.data(), text.size(),
                                    nullptr, nullptr));
    return text;
}

File open(const std::filesystem::path& path, Access access) {
    const int flags = access == Access::read
                          ? O_RDONLY
                          : O_RDWR | (access == Access::create ? O_CREAT | O_EXCL : 0);
    const int descriptor = _wopen(path.c_str(), flags | O_BINARY | O_NOINHERIT, 0666);
    return File(descriptor < 0 ? nullptr
                               : fdopen(descriptor, access == Access::read ? "rb" : "r+b"));
}

int64_t read_at(FILE* file, uint64_t offset, std::span<std::byte> into) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    const auto wanted = static_cast<DWORD>(std::min<size_t>(into.size(), 1 << 30));
    DWORD count = 0;
    if (ReadFile(reinterpret_cast<HANDLE>(_get_osfhandle(fileno(file))), into.data(), wanted,
                 &count, &place) != 0 ||
        GetLastError() == ERROR_HANDLE_EOF)
        return count;
    errno = EIO;
    return -1;
}

bool flush_to_disk(FILE* file) { return std::fflush(file) == 0 && _commit(fileno(file)) == 0; }

bool is_writable(const std::filesystem::path& folder) {
    return _waccess(folder.c_str(), W_OK) == 0;
}

bool lock(FILE* /*file*/) { return true; }

std::vector<std::string> start_command(int count, char** /*words*/) {
    SetConsoleOutputCP(CP_UTF8);
    wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &count);
    std::vector<std::string> words;
    for (int i = 1; i < count; ++i) words.push_back(text_of(wide[i]));
    LocalFree(wide);
    return words;
}

void on_interruption(void (*handle)(int signal)) {
    static void (*const handler)(int) = handle;
    SetConsoleCtrlHandler([](DWORD /*event*/) -> BOOL { return handler(SIGINT), TRUE; }, TRUE);
}

#else

int allowed_cores() {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return static_cast<int>(std::thread::hardware_concurrency());
}

double installed_bytes() {
    return static_cast<double>(sysconf(_SC_PHYS_PAGES)) *
           static_cast<double>(sysconf(_SC_PAGESIZE));
}

double held_bytes() {
#ifdef __APPLE__
    task_vm_info_data_t info{};
    mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
    task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&info), &count);
    return static_cast<double>(info.phys_footprint);
#elif defined(__EMSCRIPTEN__)
    return static_cast<double>(mallinfo().uordblks);
#else
    double mapped = 0;
    double resident = 0;
    double of_files = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
    return (resident - of_files) * static_cast<double>(sysconf(_SC_PAGESIZE));
#endif
}

void* allocate_pages(size_t bytes) {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? nullptr : pages;
}

void free_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

std::filesystem::path path_of(const std::string& text) { return text; }

std::string text_of(const std::filesystem::path& path) { return path; }

File open(const std::filesystem::path& path, Access access) {
    const std::array modes{"rbe", "r+be", "wbxe"};
    return File(std::fopen(path.c_str(), modes.at(static_cast<size_t>(access))));
}

int64_t read_at(FILE* file, uint64_t offset, std::span<std::byte> into) {
    for (;;) {
        const ssize_t count =
            pread(fileno(file), into.data(), std::min<size_t>(into.size(), 1 << 30),
                  static_cast<off_t>(offset));
        if (count >= 0 || errno != EINTR) return count;
    }
}

bool flush_to_disk(FILE* file) { return std::fflush(file) == 0 && fsync(fileno(file)) == 0; }

bool is_writable(const std::filesystem::path& folder) {
    return access((folder / "").c_str(), W_OK) == 0;
}

bool lock(FILE* file) { return flock(fileno(file), LOCK_EX | LOCK_NB) == 0; }

std::vector<std::string> start_command(int count, char** words) {
    return {words + 1, words + count};
}

void on_interruption(void (*handle)(int signal)) {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        if (std::signal(number, handle) == SIG_IGN) std::signal(number, SIG_IGN);
    }
    std::signal(SIGXFSZ, SIG_IGN);  // a file size limit then fails the write, as a full disk does
}

#endif

}  // namespace adm::platform
