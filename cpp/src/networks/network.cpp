#include "networks/network.h"

#include <utility>

#include "networks/classifier.h"
#include "networks/embedding.h"
#include "operations/recording.h"

namespace adm {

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
    const Index side = config.unet.size_multiple();
    const Shape smallest{1, side, side, config.image.channels};
    build(config.has_fixed_size() ? config.image : smallest, config.kind == Kind::classifier);
    weights_.load();
}

void Network::check_shape(const Shape& shape) const {
    const auto [batch, height, width, channels] = shape;
    const Shape& trained = config_->image;
    if (channels != trained.channels) {
        fail(Fault::argument, "the images have ", channels, " channels, and the model takes ",
             trained.channels, "; pass [batch, channels, height, width]");
    }
    if (config_->has_fixed_size() && (height != trained.height || width != trained.width)) {
        fail(Fault::argument, "the classifier's attention pool cannot take a size of ", width, "x",
             height, "; use ", trained.width, "x", trained.height);
    }
    const Index multiple = config_->unet.size_multiple();
    for (const Index side : {height, width}) {
        if (side < multiple || side > max_image_side || side % multiple != 0) {
            fail(Fault::argument, "the model cannot take a size of ", width, "x", height,
                 "; make both sides multiples of ", multiple, ", up to ", max_image_side);
        }
    }
    const Index most = max_batch_pixels / shape.pixels();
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
    const UnetConfig& config = config_->unet;
    auto pass = std::make_unique<Pass>(Pass{shape, for_gradient, Graph(*backend_, weights_)});
    Graph& graph = pass->graph;
    Implementation& ops = graph.operations();
    pass->x = graph.planes_input({shape.batch, shape.height, shape.width, config.in_channels});
    pass->sinusoid = graph.planes_input({shape.batch, 1, 1, config.sinusoid_channels});
    if (config.class_count > 0) pass->labels = graph.labels_input(shape.batch);
    const Scope scope{ops, config,
                      embed(ops, config, ops.from_planes(pass->sinusoid), pass->labels)};
    const Image x = ops.from_planes(pass->x);
    if (!config.head) {
        pass->out = graph.output(unet(scope, x));
    } else if (for_gradient) {
        pass->labels = graph.planes_input({shape.batch, 1, 1, config.out_channels});
        Recording recording(ops, x);
        const Image logits =
            classifier_logits({recording, config, scope.embedding}, *config.head, x);
        const auto [direction, magnitude] =
            ops.log_softmax_backward(logits, ops.from_planes(pass->labels));
        pass->out = graph.output(ops.rescaled(recording.gradient(logits, direction), magnitude));
    } else {
        pass->out = graph.output(classifier_logits(scope, *config.head, x));
    }
    return pass;
}

void Network::forward(const Inputs& inputs, float* out, const KeepGoing& keep_going) {
    check_labels(inputs.labels, config_->unet.class_count);
    prepare(inputs.x.shape, false);
    run(inputs, inputs.labels.data(), out, keep_going);
}

void Network::gradient(const Inputs& inputs, float* out, const KeepGoing& keep_going) {
    const Index classes = config_->unet.out_channels;
    check_labels(inputs.labels, classes);
    prepare(inputs.x.shape, true);
    std::vector<float> one_hot(inputs.labels.size() * classes);
    for (size_t i = 0; i < inputs.labels.size(); ++i) one_hot[i * classes + inputs.labels[i]] = 1;
    run(inputs, one_hot.data(), out, keep_going);
}

double Network::prepare(const Shape& shape, bool for_gradient) {
    check_shape(shape);
    if (!pass_ || pass_->shape != shape || pass_->for_gradient != for_gradient) {
        pass_.reset();
        auto pass = build(shape, for_gradient);
        pass->graph.allocate();
        pass_ = std::move(pass);
    }
    return pass_->graph.untouched_bytes();
}

void Network::run(const Inputs& inputs, const void* labels, float* out,
                  const KeepGoing& keep_going) {
    check_low_res(inputs.low_res);
    if (inputs.low_res.data != nullptr) {
        Graph::write(pass_->x, beside_enlarged(inputs.x, inputs.low_res).data());
    } else {
        Graph::write(pass_->x, inputs.x.data);
    }
    Graph::write(pass_->sinusoid, sinusoids(config_->unet, inputs.timesteps).data());
    if (pass_->labels != nullptr) Graph::write(pass_->labels, labels);
    pass_->graph.run(keep_going);
    Graph::read(pass_->out, out);
}

}  // namespace adm
