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

Network::Network(const GgufFile& file, const ModelConfig& config, const Backend& backend)
    : config_(&config), backend_(&backend), weights_(file, backend) {
    const Index side = config.program.size_multiple();
    const Shape smallest{1, side, side, config.image.channels};
    build(config.program.has_fixed_size ? config.image : smallest, false);
    weights_.load();
    if (!backend.is_gpu()) return;
    // A quarter, since a classifier and other programs may come to share the device.
    const Shape usual = config.image.pixels() > 0
                            ? config.image
                            : Shape{1, 8 * side, 8 * side, config.image.channels};
    usual_pixels_ = usual.pixels();
    images_that_fit_ =
        backend.memory().free / 4 / build(usual, config.kind == Kind::classifier)->graph.bytes();
}

// Images share a pass until it fills the device. On a CPU, that is to read each weight less often.
Index Network::usual_batch(Index pixels) const {
    if (!backend_->is_gpu()) return std::clamp<Index>((1 << 14) / pixels, 1, 16);
    const double size = static_cast<double>(pixels) / static_cast<double>(usual_pixels_);
    const double fitting = images_that_fit_ / std::max(size, size * size);  // attention's scores
    const double filling = std::min(0x1p19 / static_cast<double>(pixels), 256.0);
    // A power of two, since the batch changes a GPU's rounding, and its free memory wavers.
    return static_cast<Index>(
        std::bit_floor(static_cast<size_t>(std::max(std::min(fitting, filling), 1.0))));
}

std::string Network::cause_of_nan() const {
    if (const std::string name = weights_.first_not_finite(); !name.empty()) {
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
    const Shape& trained = config_->image;
    if (channels != trained.channels) {
        fail(Fault::argument, "the images have ", channels, " channels, and the model takes ",
             trained.channels, "; pass [batch, channels, height, width]");
    }
    if (config_->program.has_fixed_size && (height != trained.height || width != trained.width)) {
        fail(Fault::argument, "the classifier's attention pool cannot take a size of ", width, "x",
             height, "; use ", trained.width, "x", trained.height);
    }
    const Index multiple = config_->program.size_multiple();
    const Index most_side = config_->program.largest_side();
    for (const Index side : {height, width}) {
        if (side < multiple || side > most_side || side % multiple != 0) {
            fail(Fault::argument, "the model cannot take a size of ", width, "x", height,
                 "; make both sides multiples of ", multiple, ", up to ", most_side);
        }
    }
    const Index most = (max_batch_pixels >> 2 * config_->program.doublings) / shape.pixels();
    if (batch < 1 || batch > most) {
        fail(Fault::argument, "a batch of ", batch, " images was given; at this size use 1 to ",
             most);
    }
}

void Network::check_low_res(const Planes& low_res) const {
    const Shape& shape = low_res.shape;
    if (config_->kind != Kind::upsampler) {
        if (low_res.data == nullptr) return;
        fail(Fault::argument, "the model is no upsampler; leave the low-resolution images out");
    }
    if (low_res.data == nullptr) {
        fail(Fault::argument, "the model is an upsampler; give it low-resolution images");
    }
    if (shape.channels != config_->image.channels || std::min(shape.height, shape.width) < 1 ||
        std::max(shape.height, shape.width) > max_image_side) {
        fail(Fault::argument, "the low-resolution images are ", shape.width, "x", shape.height,
             " with ", shape.channels, " channels; use ", config_->image.channels,
             " channels, and sides of 1 to ", max_image_side);
    }
}

std::unique_ptr<Network::Pass> Network::build(const Shape& shape, bool for_gradient) {
    const Program& program = config_->program;
    auto pass =
        std::make_unique<Pass>(Pass{shape, Graph(*backend_, weights_, program.calls.size())});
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
    if (config_->kind == Kind::classifier) {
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
    const Index classes = config_->out_channels();
    check_labels(inputs.labels, classes);
    prepare(inputs.x.shape, true);
    std::vector<float> one_hot(inputs.labels.size() * classes);
    for (size_t i = 0; i < inputs.labels.size(); ++i) one_hot[i * classes + inputs.labels[i]] = 1;
    run_back({inputs.x, inputs.timesteps, {}, inputs.low_res}, one_hot.data(), out, keep_going);
}

void Network::pull_back(const Inputs& inputs, const Planes& cotangent, float* out,
                        const KeepGoing& keep_going) {
    const Shape& shape = inputs.x.shape;
    prepare(shape, true);
    const Index count = shape.pixels() * cotangent.shape.channels;
    const Index out_count = shape.pixels() * config_->out_channels();
    std::vector<double> sizes;
    std::vector<float> unit(shape.batch * out_count);
    for (Index image = 0; image < shape.batch; ++image) {
        const float* own = cotangent.from(image).data;
        sizes.push_back(size_of({own, own + count}));
        for (Index i = 0; i < count; ++i)
            unit[image * out_count + i] = static_cast<float>(own[i] / sizes.back());
    }
    std::vector<float> found(
        shape.batch * shape.pixels() *
        config_->program.in_channels);  // an upsampler's has that of its second image too
    run_back(inputs, unit.data(), found.data(), keep_going);
    for (Index image = 0; image < shape.batch; ++image) {
        const float* own = &found[image * shape.pixels() * config_->program.in_channels];
        for (Index i = 0; i < shape.pixels() * shape.channels; ++i)
            *out++ = static_cast<float>(own[i] * sizes[image]);
    }
}

double Network::prepare(const Shape& shape, bool for_gradient) {
    check_shape(shape);
    if (!pass_ || pass_->shape != shape || (for_gradient && pass_->gradient == nullptr)) {
        pass_.reset();
        auto pass = build(shape, for_gradient);
        weights_.load();
        pass->graph.allocate();
        pass_ = std::move(pass);
    }
    return pass_->graph.untouched_bytes();
}

Network::Copy Network::copy_of(const Inputs& inputs) {
    const auto copy = [](auto values) { return std::vector(values.begin(), values.end()); };
    return {copy(inputs.x.values()), copy(inputs.timesteps), copy(inputs.labels),
            inputs.low_res.shape, copy(inputs.low_res.values())};
}

void Network::write(const Inputs& inputs) {
    check_labels(inputs.labels, config_->program.class_count);
    check_low_res(inputs.low_res);
    pass_->kept = {};
    Graph::write(pass_->feeds.image, inputs.low_res.data != nullptr
                                         ? beside_enlarged(inputs.x, inputs.low_res).data()
                                         : inputs.x.data);
    if (pass_->feeds.time != nullptr)
        Graph::write(pass_->feeds.time, sinusoids(config_->program, inputs.timesteps).data());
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
