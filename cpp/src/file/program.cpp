#include "file/program.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace adm {
namespace {

constexpr size_t max_calls = 10'000;
constexpr Index max_levels_apart = 11;
constexpr Index max_classes = Index{1} << 24;

// Works out what one call gives. Whatever part of the call it is not asked for must be empty.
class Checker {
public:
    Checker(const GgufFile& file, const std::string& name, Program& program, const Call& call)
        : file_(file), name_(name), program_(program), call_(call), unread_(call) {}

    ValueType result() {
        const ValueType found = type_of_result();
        require(unread_.layer.empty() && std::ranges::max(unread_.operands) < 0 &&
                    unread_.numbers == decltype(unread_.numbers){},
                "has an argument that its operation does not take");
        require(found.channels <= max_channels, "gives over ", max_channels, " channels");
        program_.halvings = std::max(program_.halvings, found.level);
        program_.doublings = std::max(program_.doublings, -found.level);
        require(program_.halvings + program_.doublings <= max_levels_apart,
                "makes one map's sides over ", 1 << max_levels_apart, " times another's");
        return found;
    }

private:
    ValueType type_of_result() {
        switch (call_.operation) {
            case Operation::image:
                return {ValueType::map, 0, input(program_.in_channels, whole(0)), true};
            case Operation::time:
                require(whole(0) / 2 == std::ssize(program_.frequencies),
                        "does not fit the frequencies");
                return {.channels = input(program_.time_channels, whole(0))};
            case Operation::label:
                layer();
                input(program_.class_count, whole(1, 1, max_classes));
                return {.channels = whole(0)};
            case Operation::conv:
                return conv();
            case Operation::norm:
                return norm();
            case Operation::attention:
                return attention();
            case Operation::concat:
                return concat();
            case Operation::downsample:
            case Operation::upsample: {
                ValueType x = operand_of(ValueType::map);
                x.level += call_.operation == Operation::downsample ? 1 : -1;
                return x;
            }
            case Operation::mean:
                return {ValueType::vector, 0, operand_of(ValueType::map).channels, true};
            case Operation::relu:
                return operand(0);
            case Operation::silu:  // it has no gradient
                require(!operand(0).is_of_image, "takes only what comes of the time and the class");
                return operand(0);
            case Operation::tokens:
                layer();
                program_.has_fixed_size = true;
                return {ValueType::tokens, operand(0).level, operand_of(ValueType::map).channels,
                        true};
            case Operation::first_token:
                return {ValueType::vector, 0, operand_of(ValueType::tokens).channels, true};
        }
        return {};
    }

    ValueType conv() {
        using Geometry = std::array<Index, 3>;  // the size, the stride and the padding
        constexpr std::array<Geometry, 5> known{
            {{1, 1, 0}, {3, 1, 1}, {3, 2, 0}, {3, 2, 1}, {6, 2, 2}}};
        layer();
        const Geometry geometry{whole(1), whole(2), whole(3, 0)};
        require(std::ranges::count(known, geometry) > 0, "has an unknown size, stride or padding");
        ValueType y = geometry[0] > 1 ? operand_of(ValueType::map) : operand(0);
        y.channels = whole(0);
        y.level += geometry[1] - 1;
        program_.largest_filter = std::max(program_.largest_filter, geometry[0]);
        const double scale = real(4, 1e-3, 1);
        if (call_.operands[1] < 0) return y;
        const ValueType addend = operand(1);
        require(addend.channels == y.channels &&
                    (addend.lies_like(y) || (!addend.is_of_image && scale == 1)),
                "has an addend that does not fit");
        y.is_of_image = y.is_of_image || addend.is_of_image;
        return y;
    }

    ValueType norm() {
        layer();
        const ValueType x = seen_in_octets(operand(0));
        require(x.channels % whole(0) == 0, "has ", whole(0), " groups, which do not divide ",
                x.channels, " channels");
        real(1, 1e-20F, 1);
        whole(2, 0, 1);
        require(call_.operands[1] < 0 ||
                    (!operand(1).is_of_image && operand(1).channels == 2 * x.channels),
                "has a modulation that does not fit");
        return x;
    }

    ValueType attention() {
        ValueType x = operand(0);
        require(x.form != ValueType::vector && x.channels % (3 * whole(0)) == 0, "has ", whole(0),
                " attention heads, which do not divide its channels");
        program_.attention_heads.push_back(static_cast<int32_t>(whole(0)));
        x.channels /= 3;
        return seen_in_octets(x);
    }

    ValueType concat() {
        const ValueType a = seen_in_octets(operand(0));
        const ValueType b = seen_in_octets(operand(1));
        require(a.lies_like(b), "joins values of different sizes");
        return {a.form, a.level, a.channels + b.channels, a.is_of_image || b.is_of_image};
    }

    ValueType seen_in_octets(const ValueType& x) {
        program_.common_width = std::gcd(program_.common_width, x.channels);
        return x;
    }

    Index input(Index& size, Index declared) {
        require(size == 0, "declares an input again");
        return size = declared;
    }

    ValueType operand(size_t i) {
        const Index index = call_.operands.at(i);
        require(index >= 0 && index < std::ssize(program_.calls), "lacks an operand");
        unread_.operands.at(i) = -1;
        return program_.calls[index].result;
    }

    ValueType operand_of(ValueType::Form form) {
        require(operand(0).form == form, "has an operand of the wrong form");
        return operand(0);
    }

    void layer() {
        require(!call_.layer.empty(), "names no layer");
        unread_.layer.clear();
    }

    double real(size_t i, double least, double most) {
        const double value = call_.numbers.at(i);
        require(value >= least && value <= most, "holds ", value, ", outside ", least, " to ",
                most);
        unread_.numbers.at(i) = 0;
        return value;
    }

    Index whole(size_t i, Index least = 1, Index most = max_channels) {
        const double value = real(i, static_cast<double>(least), static_cast<double>(most));
        require(value == std::floor(value), "holds ", value, ", which is no whole number");
        return call_.whole(i);
    }

    template <typename... Parts>
    void require(bool holds, const Parts&... cause) const {
        if (!holds)
            file_.refuse("call ", program_.calls.size() + 1, " of the ", name_, " ", cause...);
    }

    const GgufFile& file_;
    const std::string& name_;
    Program& program_;
    const Call& call_;
    Call unread_;
};

std::vector<Call> read_calls(const GgufFile& file, const std::string& prefix) {
    const auto operations = file.choices<Operation>(
        prefix + "operations",
        {"image", "time", "label", "conv", "norm", "attention", "concat", "downsample", "upsample",
         "mean", "relu", "silu", "tokens", "first_token"});
    const auto layers = file.texts(prefix + "layers");
    const auto operands = file.integers(prefix + "operands", 0, max_calls);
    const auto numbers = file.reals(prefix + "numbers");
    const size_t count = operations.size();
    if (count > max_calls) file.refuse("a network has over ", max_calls, " calls");
    if (layers.size() != count || operands.size() != 2 * count || numbers.size() != 5 * count)
        file.refuse("the arrays ", prefix, "* differ in length");
    std::vector<Call> calls(count);
    for (size_t i = 0; i < count; ++i) {
        calls[i] = {operations[i], layers[i], {operands[2 * i] - 1, operands[2 * i + 1] - 1}};
        std::copy_n(&numbers[5 * i], 5, calls[i].numbers.begin());
    }
    return calls;
}

}  // namespace

Program read_program(const GgufFile& file, const std::string& name) {
    const std::string prefix = "adm." + name + ".";
    Program program;
    if (file.has(prefix + "frequencies")) program.frequencies = file.reals(prefix + "frequencies");
    if (!std::ranges::all_of(program.frequencies,
                             [](double value) { return std::abs(value) <= 1e9; }))
        file.refuse("a frequency of the ", name, " is out of range");
    std::set<std::string> layers;  // a tensor is prepared for one use
    std::set<Index> unused;
    for (Call& call : read_calls(file, prefix)) {
        call.result = Checker(file, name, program, call).result();
        if (!call.layer.empty() && !layers.insert(call.layer).second)
            file.refuse("the ", name, " uses the layer ", call.layer, " twice");
        for (const Index operand : call.operands) unused.erase(operand);
        unused.insert(std::ssize(program.calls));
        program.calls.push_back(std::move(call));
    }
    if (unused.size() > 1) file.refuse("the ", name, " has no use for call ", *unused.begin() + 1);
    if (!program.result().is_of_image) file.refuse("the ", name, " does not look at the image");
    return program;
}

}  // namespace adm
