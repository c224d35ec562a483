#include "networks/network.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

namespace adm {
namespace {

// The power of two that brings these values to about 1 on average, and none past 256. Then their
// gradient neither underflows nor overflows, even in f16.
double size_of(std::span<const float> values) {
    double squares = 0;
    double peak = 0;
    for (const double value : values) {
        squares += value * value;
        peak = std::max(peak, std::abs(value));
    }
    const double size =
        std::max(std::sqrt(squares / static_cast<double>(values.size())), peak / 256);
    return std::isnormal(size) ? std::exp2(std::ceil(std::log2(size))) : 1;
}

}  // namespace

void check_labels(std::span<const int32_t> labels, Index classes) {
    if (classes == 0 && !labels.empty()) {
        fail(Fault::argument,
             "the model is unconditional and takes no class; leave the class out, or ",
             "guide the model with a classifier");
    }
    if (classes > 0 && labels.empty())
        fail(Fault::argument, "each image needs a class; pass the labels");
    for (const int32_t label : labels) {
        if (label < 0 || label >= classes) {
            fail(Fault::argument, "class ", label, " is out of range; use 0 to ", classes - 1);
        }
    }
}

Network::Network(const Program& program, const Shape& usual, Weights& weights,
                 const Backend& backend)
    : program_(&program), usual_(usual), weights_(&weights), backend_(&backend) {
    const Index side = program.size_multiple();
    if (usual_.pixels() == 0) usual_ = {1, 8 * side, 8 * side};
    build(program.has_fixed_size ? usual_ : Shape{1, side, side}, false);
}

Index Network::out_size(const Shape& x) const {
    const ValueType& result = program_->result();
    if (is_classifier()) return x.batch * result.channels;
    const Index pixels =
        result.level < 0 ? x.pixels() << -2 * result.level : x.pixels() >> 2 * result.level;
    return x.batch * pixels * result.channels;
}

// A quarter, since a classifier and other programs may come to share the device.
void Network::measure_room() {
    if (!backend_->is_gpu()) return;
    images_that_fit_ = backend_->memory().free / 4 / build(usual_, is_classifier())->graph.bytes();
}

// Images share a pass until it fills the device. On a CPU, that is to read each weight less often.
Index Network::usual_batch(Index pixels) const {
    if (!backend_->is_gpu()) return std::clamp<Index>((1 << 14) / pixels, 1, 16);
    const double size = static_cast<double>(pixels) / static_cast<double>(usual_.pixels());
    const double fitting = images_that_fit_ / std::max(size, size * size);  // attention's scores
    const double filling = std::min(0x1p19 / static_cast<double>(pixels), 256.0);
    // A power of two, since the batch changes a GPU's rounding, and its free memory wavers.
    return static_cast<Index>(
        std::bit_floor(static_cast<size_t>(std::max(std::min(fitting, filling), 1.0))));
}

std::string Network::cause_of_nan() const {
    if (const std::string name = weights_->first_not_finite(); !name.empty()) {
        return join("the tensor ", name, " holds one",
                    backend_->is_gpu() ? ", or a weight too large for f16; use the CPU, or" : ";",
                    " convert a sound checkpoint");
    }
    if (!backend_->is_gpu())
        return "check the size of the inputs and the model's flags, and convert the checkpoint "
               "again";
    return join("its weights are finite, so an activation overflowed the f16 in which a GPU ",
                "multiplies, which ends at 65,504; check the size of the inputs, or use ",
                backend_->gpu() != nullptr ? "the portable kernels or " : "", "the CPU");
}

void Network::check_shape(const Shape& shape) const {
    const auto [batch, height, width, channels] = shape;
    const Shape& trained = usual_;
    if (program_->has_fixed_size && (height != trained.height || width != trained.width)) {
        fail(Fault::argument, "the classifier's attention pool cannot take a size of ", width, "x",
             height, "; use ", trained.width, "x", trained.height);
    }
    const Index multiple = program_->size_multiple();
    const Index most_side = program_->largest_side();
    for (const Index side : {height, width}) {
        if (side < multiple || side > most_side || side % multiple != 0) {
            fail(Fault::argument, "the model cannot take a size of ", width, "x", height,
                 "; make both sides multiples of ", multiple, ", up to ", most_side);
        }
    }
    const Index most = (max_batch_pixels >> 2 * program_->doublings) / shape.pixels();
    if (batch < 1 || batch > most) {
        fail(Fault::argument, "a batch of ", batch, " images was given; at this size use 1 to ",
             most);
    }
}

std::unique_ptr<Network::Pass> Network::build(const Shape& shape, bool for_gradient) {
    const Program& program = *program_;
    auto pass =
        std::make_unique<Pass>(Pass{shape, Graph(*backend_, *weights_, program.calls.size())});
    Graph& graph = pass->graph;
    Implementation& ops = graph.operations();
    Feeds& feeds = pass->feeds;
    feeds.image = graph.planes_input({shape.batch, shape.height, shape.width, program.in_channels});
    if (program.time_channels > 0)
        feeds.time = graph.planes_input({shape.batch, 1, 1, program.time_channels});
    if (program.class_count > 0) feeds.labels = graph.labels_input(shape.batch);
    Recording recording(ops, ops.from_planes(feeds.image));
    const Image out = replay(program, ops, recording, feeds);
    pass->out = graph.output(out);
    if (!for_gradient) return pass;
    graph.cut();
    pass->cotangent = graph.planes_input(out.shape);
    const Image cotangent = ops.from_planes(pass->cotangent);
    if (is_classifier()) {
        const auto [direction, magnitude] = ops.log_softmax_backward(out, cotangent);
        pass->gradient = graph.output(ops.rescaled(recording.gradient(out, direction), magnitude));
    } else {
        pass->gradient = graph.output(recording.gradient(out, cotangent));
    }
    return pass;
}

void Network::forward(const Inputs& inputs, float* out, const KeepGoing& keep_going) {
    prepare(inputs.x.shape, false);
    write(inputs);
    pass_->graph.run(keep_going, Graph::Part::before_cut);
    Graph::read(pass_->out, out);
    if (pass_->gradient != nullptr) pass_->kept = copy_of(inputs);
}

void Network::gradient(const Inputs& inputs, float* out, const KeepGoing& keep_going) {
    const Index classes = program_->result().channels;
    check_labels(inputs.labels, classes);
    prepare(inputs.x.shape, true);
    std::vector<float> one_hot(inputs.labels.size() * classes);
    for (size_t i = 0; i < inputs.labels.size(); ++i) one_hot[i * classes + inputs.labels[i]] = 1;
    run_back({inputs.x, inputs.timesteps, {}}, one_hot.data(), out, keep_going);
}

void Network::pull_back(const Inputs& inputs, const Planes& cotangent, Index channels, float* out,
                        const KeepGoing& keep_going) {
    const Shape& shape = inputs.x.shape;
    prepare(shape, true);
    const Index count = shape.pixels() * cotangent.shape.channels;
    const Index out_count = shape.pixels() * program_->result().channels;
    std::vector<double> sizes;
    std::vector<float> unit(shape.batch * out_count);
    for (Index image = 0; image < shape.batch; ++image) {
        const float* own = cotangent.from(image).data;
        sizes.push_back(size_of({own, own + count}));
        for (Index i = 0; i < count; ++i)
            unit[image * out_count + i] = static_cast<float>(own[i] / sizes.back());
    }
    std::vector<float> found(shape.size());
    run_back(inputs, unit.data(), found.data(), keep_going);
    for (Index image = 0; image < shape.batch; ++image) {
        const float* own = &found[image * shape.pixels() * shape.channels];
        for (Index i = 0; i < shape.pixels() * channels; ++i)
            *out++ = static_cast<float>(own[i] * sizes[image]);
    }
}

double Network::prepare(Shape shape, bool for_gradient) {
    check_shape(shape);
    shape.channels = program_->in_channels;
    if (!pass_ || pass_->shape != shape || (for_gradient && pass_->gradient == nullptr)) {
        pass_.reset();
        auto pass = build(shape, for_gradient);
        weights_->load();
        pass->graph.allocate();
        pass_ = std::move(pass);
    }
    return pass_->graph.untouched_bytes();
}

Network::Copy Network::copy_of(const Inputs& inputs) {
    const auto copy = [](auto values) { return std::vector(values.begin(), values.end()); };
    return {copy(inputs.x.values()), copy(inputs.timesteps), copy(inputs.labels)};
}

void Network::write(const Inputs& inputs) {
    check_labels(inputs.labels, program_->class_count);
    pass_->kept = {};
    Graph::write(pass_->feeds.image, inputs.x.data);
    if (pass_->feeds.time != nullptr)
        Graph::write(pass_->feeds.time, sinusoids(*program_, inputs.timesteps).data());
    if (pass_->feeds.labels != nullptr) Graph::write(pass_->feeds.labels, inputs.labels.data());
}

// The way back reuses the activations' memory, so they serve only once.
void Network::run_back(const Inputs& inputs, const float* cotangent, float* out,
                       const KeepGoing& keep_going) {
    const bool is_kept = std::exchange(pass_->kept, {}) == copy_of(inputs);
    if (!is_kept) write(inputs);
    Graph::write(pass_->cotangent, cotangent);
    pass_->graph.run(keep_going, is_kept ? Graph::Part::after_cut : Graph::Part::whole);
    Graph::read(pass_->gradient, out);
}

}  // namespace adm
