#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace adm {

enum class Fault : uint8_t { argument, file, device, memory, compute, cancelled, old_format };

// Every refusal inside the library. The C API turns it into a status and a message.
class Error : public std::runtime_error {
public:
    Error(Fault kind, const std::string& message) : std::runtime_error(message), fault(kind) {}
    Fault fault;
};

template <typename... Parts>
std::string join(const Parts&... parts) {
    std::ostringstream text;
    (text << ... << parts);
    return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(Fault fault, const Parts&... parts) {
    throw Error(fault, join(parts...));
}

}  // namespace adm
