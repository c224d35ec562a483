// A network as the file has it: a list of calls, which docs/gguf-format.md defines.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "file/gguf_file.h"

namespace adm {

constexpr Index max_channels = 65536;
constexpr Index max_image_side = 8192;

enum class Operation : uint8_t {
    image,
    time,
    label,  // the inputs
    conv,
    norm,
    attention,
    concat,
    downsample,
    upsample,
    mean,
    relu,
    silu,
    tokens,
    first_token,
};

// What a call gives, whatever the size of the input.
struct ValueType {
    enum Form : uint8_t { vector, map, tokens };

    Form form = vector;
    Index level = 0;  // a map's sides are the input's, halved so often
    Index channels = 0;
    bool is_of_image = false;  // and not of the time and the class alone

    bool lies_like(const ValueType& other) const {
        return form == other.form && level == other.level;
    }
};

struct Call {
    Operation operation;
    std::string layer;
    std::array<Index, 2> operands;  // earlier calls, or -1
    std::array<double, 5> numbers;
    ValueType result;

    Index whole(size_t number) const { return static_cast<Index>(numbers.at(number)); }
};

// The last call gives the result. The tensors are checked later, as each call asks for them.
struct Program {
    std::vector<Call> calls;
    std::vector<double> frequencies;  // of the time's sinusoid

    // All the rest follows from the calls.
    Index in_channels = 0;
    Index time_channels = 0;
    Index class_count = 0;  // 0: unconditional
    Index halvings = 0;     // of the sides, at most
    Index doublings = 0;
    bool has_fixed_size = false;  // tokens have an embedding for each position
    std::vector<int32_t> attention_heads;
    Index common_width = 0;  // the greatest divisor of the channels of norms, joins and attention
    Index largest_filter = 0;

    const ValueType& result() const { return calls.back().result; }
    Index size_multiple() const { return Index{1} << halvings; }
    Index largest_side() const { return max_image_side >> doublings; }  // of the image
};

// Refuses any program that could not run at every size that its levels divide.
Program read_program(const GgufFile& file, const std::string& name);

}  // namespace adm
