// Each tuned operation and its gradient against the portable one, for every instruction set that
// this CPU has, on seeded random sizes that fit no vector, tile or block; and each gradient against
// finite differences. Given a device's name, it compares that device with the CPU instead;
// "emulated" stands for our CUDA kernels on an emulated GPU. A number after that asks for only so
// many rounds of the random sizes.
#include <iostream>
#include <numeric>

#include "harness.h"
#include "kernels/dispatch.h"

namespace adm::wide {
extern const Primitives paired_primitives;
}

namespace adm::test {
namespace {

using Images = const std::vector<Image>&;

constexpr double cpu_tolerance = 2e-5;
constexpr double integer_tolerance = 2e-3;  // a third of what a pass from an f16 file may be off
constexpr double difference_tolerance = 3e-2;
constexpr double device_tolerance = 5e-3;
constexpr double folded_tolerance = 1e-4;  // with a mean of 17 deviations, and sums in f32
constexpr ShortCuts always_folded{.least_folded = 0};

Layer layer() { return {"layer"}; }

Shape with_channels(Shape shape, Index channels) {
    shape.channels = channels;
    return shape;
}

Shape vector_of(const Shape& shape, Index channels) { return {shape.batch, 1, 1, channels}; }

class Cases {
public:
    std::vector<Case> all(int rounds) {
        for (int round = 0; round < rounds; ++round) {
            add_convolutions();
            add_norms();
            add_attention(image(1), pick({1, 2, 3}), pick({1, 7, 24, 64, 80}));
            add_resampling();
            add_heads();
        }
        // Past one piece of each kernel's blocking.
        add_convolution({1, 37, 45, 160}, {.outputs = 70, .size = 3});
        add_convolution({2, 9, 14, 288}, {.outputs = 300, .size = 3});
        add_convolution({1, 11, 10, 416}, {.outputs = 530});
        add_attention({1, 19, 29, 1}, 2, 40);
        add_attention({2, 9, 15, 1}, 1, 192);
        add_attention({2, 18, 32, 1}, 2, 64);
        add_attention({1, 4, 8, 1}, 3, 96);
        add_convolution({1, 8, 8, 448}, {.outputs = 128, .size = 3});
        add_convolution({3, 4, 4, 160}, {.outputs = 80, .size = 3});
        add_convolution({1, 32, 36, 288}, {.outputs = 64, .size = 3});
        add_convolution({1, 1, 1, 1024}, {.outputs = 192});
        add_convolution({1, 12, 10, 192}, {.outputs = 64, .size = 3, .stride = 2});
        add_carried_biases({2, 6, 10, 32});
        return cases_;
    }

private:
    Index pick(std::initializer_list<Index> choices) {
        return choices.begin()[engine_() % choices.size()];
    }
    Index side() { return pick({1, 2, 3, 4, 5, 7, 8, 13, 18, 23}); }
    Shape image(Index channels) { return {pick({1, 1, 2, 3}), side(), side(), channels}; }
    Shape even_image(Index channels) { return {pick({1, 2}), 2 * side(), 2 * side(), channels}; }

    ggml_type type_for(Index inputs) {
        const std::vector<ggml_type> types{GGML_TYPE_F32,  GGML_TYPE_F16,  GGML_TYPE_BF16,
                                           GGML_TYPE_Q8_0, GGML_TYPE_Q5_0, GGML_TYPE_Q4_0};
        return types[next_type_++ % (inputs % 32 == 0 ? types.size() : 3)];
    }

    void add(const char* name, FilterShape weights, std::vector<Shape> inputs,
             decltype(Case::build) build, float offset = 0) {
        const ggml_type type = weights.size == 0 ? GGML_TYPE_F32 : type_for(weights.inputs);
        const Shape& x = inputs[0];
        const std::string title =
            join(name, " of ", x.batch, "x", x.channels, "x", x.height, "x", x.width, ", ",
                 weights.outputs, " outputs, size ", weights.size, ", ", ggml_type_name(type));
        cases_.push_back({title, type, weights, std::move(inputs), std::move(build), offset});
    }

    void add_convolution(const Shape& x, const Conv& conv) {
        const FilterShape kernel{conv.outputs, conv.size, x.channels};
        const Shape y = conv.result(x);
        add("conv", kernel, {x, pick({0, 1}) == 0 ? y : vector_of(y, y.channels)},
            [=](Operations& ops, Images in) {
                Conv with_addend = conv;
                with_addend.addend = in[1];
                with_addend.addend_scale = in[1].shape == y && y.channels % 2 == 0 ? 0.75F : 1;
                return ops.conv(in[0], layer(), with_addend);
            });
    }

    void add_convolutions() {
        const auto outputs = [&] { return pick({1, 3, 6, 17, 32, 64, 96, 130}); };
        add_convolution(image(pick({32, 64, 96})), {outputs(), 3});
        add_convolution(image(pick({1, 3, 6, 33})), {outputs(), 3});
        add_convolution(image(pick({5, 32, 200, 224})), {outputs(), 1});
        add_convolution(even_image(pick({32, 64})), {outputs(), 3, 2, pick({0, 1})});
        add_convolution(even_image(pick({3, 32})), {outputs(), 6, 2});
        cases_.back().common_width = 1;
        const Shape x = image(32);
        const Conv conv{outputs(), pick({1, 3})};
        add("conv of an enlarged concatenation", {conv.outputs, conv.size, 96},
            {x, with_channels(x, 64)}, [=](Operations& ops, Images in) {
                return ops.conv(ops.upsample(ops.concat(in[0], in[1])), layer(), conv);
            });
        cases_.back().varied = pick({0, 1});
        add("a block with a norm that uses its input thrice", {32, 3, 32}, {even_image(32)},
            [](Operations& ops, Images in) {
                const Image normed = ops.norm(in[0], {"norm"}, {1e-5F, 32, true});
                const Image y =
                    ops.conv(normed, layer(), {.outputs = 32, .size = 3, .addend = in[0]});
                return ops.concat(ops.conv(y, layer(), {.outputs = 32, .size = 3, .addend = y}),
                                  in[0]);
            });
    }

    void add_norms() {
        const Index groups = pick({32, 32, 8, 1, 4, 5});
        const Shape x = even_image(groups * pick({1, 3, 5}));
        const bool silu = pick({0, 1}) == 1;
        const Shape modulation = vector_of(x, 2 * x.channels);
        add(
            "norm", {x.channels}, {x, modulation},
            [=](Operations& ops, Images in) {
                return ops.downsample(ops.norm(in[0], layer(), {1e-5F, groups, silu, in[1]}));
            },
            static_cast<float>(pick({0, 20})));
        const Conv conv{pick({6, 64, 130}), pick({1, 3})};
        add("conv of a norm", {conv.outputs, conv.size, x.channels + groups},
            {x, with_channels(x, groups), with_channels(x, conv.outputs)},
            [=](Operations& ops, Images in) {
                Conv with_addend = conv;
                with_addend.addend = ops.upsample(in[2]);
                const Image normed =
                    ops.norm(ops.concat(in[0], in[1]), {"norm"}, {1e-5F, groups, silu});
                return ops.conv(ops.upsample(normed), layer(), with_addend);
            });
        add("norm of a concatenation", {x.channels + 2 * groups}, {x, with_channels(x, 2 * groups)},
            [=](Operations& ops, Images in) {
                return ops.upsample(
                    ops.norm(ops.concat(in[0], in[1]), layer(), {1e-6F, groups, silu}));
            });
        for (Case& test : std::span(cases_).last(3)) test.common_width = groups;
    }

    // The stock graph carries biases along until a norm takes them in, and keeps the moments.
    void add_carried_biases(const Shape& x) {
        add("norms of carried biases", {16, 1, 32}, {x, vector_of(x, 16)},
            [](Operations& ops, Images in) {
                const auto conv = [&](Image from, std::optional<Image> addend = {}) {
                    return ops.conv(from, layer(), {.outputs = 16, .addend = addend});
                };
                const auto norm = [&](Image first, Image second) {
                    return ops.norm(ops.concat(first, second), {"norm"}, {1e-5F, 4, true});
                };
                const Image plain = conv(in[0]);
                const Image timed = conv(in[0], in[1]);
                const Image low = conv(ops.downsample(ops.concat(plain, plain)));
                const Image summed = conv(in[0], ops.upsample(low));
                const Image both_timed = conv(norm(timed, timed), timed);
                const Image again = conv(norm(plain, summed), summed);
                const Image mixed = conv(norm(again, plain), both_timed);
                return norm(mixed, summed);
            });
    }

    void add_attention(const Shape& x, Index heads, Index head_width) {
        const Shape qkv = with_channels(x, 3 * heads * head_width);
        add("attention", {1}, {qkv},
            [=](Operations& ops, Images in) { return ops.attention(in[0], heads); });
    }

    void add_resampling() {
        const Shape x = even_image(pick({7, 32, 96}));
        add(
            "mean", {1}, {x},
            [](Operations& ops, Images in) { return ops.mean(ops.downsample(in[0])); }, 1);
        add("a value that is pooled in two ways", {1}, {x}, [](Operations& ops, Images in) {
            return ops.concat(ops.mean(ops.upsample(ops.downsample(in[0]))), ops.mean(in[0]));
        });
        cases_.back().common_width = x.channels;
    }

    void add_heads() {
        const Shape x = image(pick({32, 96}));
        const FilterShape positions{1 + x.pixels(), 1, x.channels};
        add("tokens", positions, {x},
            [](Operations& ops, Images in) { return ops.tokens(in[0], layer()); });
        add("first_token", {1}, {{x.batch, 1, x.width, x.channels}},
            [](Operations& ops, Images in) { return ops.first_token(in[0]); });
        add("relu", {1}, {x}, [](Operations& ops, Images in) { return ops.relu(in[0]); });
    }

    std::mt19937 engine_{
        1};  // NOLINT(cert-msc32-c, cert-msc51-cpp, bugprone-random-generator-seed)
    size_t next_type_ = 0;
    std::vector<Case> cases_;
};

double dot(const std::vector<float>& a, const std::vector<float>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus{},
                              std::multiplies<double>{});
}

// The slope along one direction, as a share of what a gradient of this size typically gives.
double error_against_differences(const Case& test, const GgufFile& file,
                                 const std::vector<float>& gradient) {
    constexpr float step = 1e-3F;
    Computation forward(test, file, {.device = "cpu", .kernels = "portable", .threads = 1});
    const std::vector<float> above = forward.run(step);
    const std::vector<float> weights = Computation::cotangent(test, std::ssize(above));
    const double slope = (dot(above, weights) - dot(forward.run(-step), weights)) / (2 * step);
    return std::abs(slope - dot(gradient, Computation::direction(test))) /
           std::sqrt(dot(gradient, gradient));
}

int check(const Case& test, const std::string& device, bool gradient) {
    const WeightsFile weights(test);
    const GgufFile file({weights.path()});
    const auto compute = [&](const BackendChoice& choice) {
        return Computation(test, file, choice, gradient).run();
    };
    const std::vector<float> expected =
        compute({.device = "cpu", .kernels = "portable", .threads = 1});
    const bool has_norm = test.name.find("norm") != std::string::npos;
    int failures = 0;
    const auto expect = [&](bool holds, const auto&... what) {
        if (holds) return;
        std::cout << join("FAILED ", gradient ? "the gradient of " : "", test.name, ": ", what...,
                          "\n");
        ++failures;
    };
    const auto compare = [&](const BackendChoice& choice) {
        const double error = relative_error(compute(choice), expected);
        expect(error <= device_tolerance, choice.device, ", ", choice.kernels, ", is off by ",
               error);
    };
    if (device != "cpu") {
        const bool is_emulated = device == "emulated";
        if (!is_emulated) compare({.device = device, .kernels = "portable"});
        if (!is_emulated && has_norm)
            compare({.device = device, .kernels = "portable", .short_cuts = always_folded});
        if ((is_emulated || device.starts_with("cuda")) && test.common_width % cuda::octet == 0)
            compare({.device = is_emulated ? "cpu" : device, .kernels = "cuda", .threads = 1});
        return failures;
    }
    if (gradient) {
        const double error = error_against_differences(test, file, expected);
        expect(error <= difference_tolerance, "finite differences are off by ", error);
    }
    if (has_norm) {
        const double error = relative_error(compute({.device = "cpu",
                                                     .kernels = "portable",
                                                     .threads = 1,
                                                     .short_cuts = always_folded}),
                                            expected);
        expect(error <= folded_tolerance, "the folded norm is off by ", error);
    }
    std::vector<const Primitives*> builds = supported_primitives();
    builds.push_back(&wide::paired_primitives);
    for (const Primitives* simd : builds) {
        for (const bool fast : {false, true}) {
            if (fast && !simd->has_integers) continue;
            BackendChoice choice{
                .device = "cpu", .threads = 1, .precision = fast ? "fast" : "exact", .simd = simd};
            const std::vector<float> values = compute(choice);
            const double error = relative_error(values, expected);
            expect(error <= (fast ? integer_tolerance : cpu_tolerance), simd->name, ", ",
                   choice.precision, ", is off by ", error);
            if (simd != builds.front()) continue;
            choice.threads = 64;
            expect(values == compute(choice), choice.precision, " on 64 threads differs from 1");
        }
    }
    return failures;
}

// The graph has far fewer nodes than this asks for, and attention has far more tasks.
bool cancels_within_a_node() {
    const Case test{
        "attention", GGML_TYPE_F32, {1}, {{1, 64, 64, 24}}, [](Operations& ops, Images in) {
            return ops.attention(in[0], 1);
        }};
    const WeightsFile weights(test);
    int asked = 0;
    try {
        const GgufFile file({weights.path()});
        Computation(test, file, {.device = "cpu", .threads = 1}).run(0, [&] {
            return ++asked < 60;
        });
    } catch (const Error& error) {
        return error.fault == Fault::cancelled;
    }
    std::cout << "FAILED: attention ran to its end\n";
    return false;
}

}  // namespace
}  // namespace adm::test

int main(int argc, char** argv) try {
    const std::string device = argc > 1 ? argv[1] : "cpu";
    const auto cases = adm::test::Cases().all(argc > 2 ? std::stoi(argv[2]) : 12);
    int failures = device != "cpu" || adm::test::cancels_within_a_node() ? 0 : 1;
    for (const adm::test::Case& test : cases) {
        for (const bool gradient : {false, true})
            failures += adm::test::check(test, device, gradient);
    }
    std::cout << cases.size() << " cases, " << failures
              << " failures; the fastest kernels here are "
              << adm::supported_primitives().front()->name << "\n";
    return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
    std::cout << error.what() << "\n";
    return 1;
}
