#include "terminal.h"

#include <atomic>
#include <iostream>

#include "base/platform.h"

namespace adm_run {
namespace {

std::atomic<int> signal_number = 0;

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

void catch_signals() { adm::platform::on_interruption(remember); }

int caught_signal() { return signal_number; }

ProgressLine::ProgressLine(int64_t total, bool quiet)
    : total_(total), visible_(!quiet && adm::platform::shows_errors_on_terminal()) {}

ProgressLine::~ProgressLine() {
    if (visible_) std::cerr << "\r" + std::string(70, ' ') + "\r";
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
