#include "terminal.h"

#include <unistd.h>

#include <csignal>
#include <iostream>

namespace adm_run {
namespace {

volatile std::sig_atomic_t signal_number = 0;

void remember(int number) { signal_number = number; }

}  // namespace

void say(const std::string& line) {
    std::ostringstream text;
    for (const unsigned char c : line) {
        if (c < ' ' || c == 0x7F) {
            text << "\\x" << std::hex << std::setw(2) << std::setfill('0') << static_cast<int>(c);
        } else {
            text << c;
        }
    }
    std::cerr << text.str() << '\n';
}

void catch_signals() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        if (std::signal(number, remember) == SIG_IGN)
            std::signal(number, SIG_IGN);  // as under nohup
    }
    std::signal(SIGXFSZ, SIG_IGN);  // a file size limit then fails the write, as a full disk does
}

int caught_signal() { return signal_number; }

ProgressLine::ProgressLine(int64_t total, bool quiet)
    : total_(total), visible_(!quiet && isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
    if (visible_) std::cerr << "\r\033[K";
}

bool ProgressLine::report(int64_t done, int64_t batch_total, void* line) {
    auto& self = *static_cast<ProgressLine*>(line);
    self.batch_total_ = batch_total;
    if (self.visible_) {
        constexpr int64_t width = 30;
        const int64_t filled = width * (self.before_ + done) / self.total_;
        std::cerr << "\rsampling [" + std::string(filled, '#') + std::string(width - filled, ' ') +
                         "] " + std::to_string(self.before_ + done) + "/" +
                         std::to_string(self.total_);
    }
    return caught_signal() == 0;
}

}  // namespace adm_run
