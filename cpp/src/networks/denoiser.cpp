#include "networks/denoiser.h"

#include <utility>

#include "networks/unet.h"

namespace adm {

Denoiser::Denoiser(const GgufFile& file, UnetConfig config, const Backend& backend)
    : config_(std::move(config)), backend_(&backend), weights_(file, backend) {
    const Index side = config_.size_multiple();
    build({1, side, side, config_.in_channels});
    weights_.load();
}

void Denoiser::check_shape(const Shape& shape) const {
    const auto [batch, height, width, channels] = shape;
    if (channels != config_.in_channels) {
        fail(Fault::argument, "the images have ", channels, " channels, and the model takes ",
             config_.in_channels, "; pass [batch, channels, height, width]");
    }
    const Index multiple = config_.size_multiple();
    for (const Index side : {height, width}) {
        if (side < multiple || side > max_image_side || side % multiple != 0) {
            fail(Fault::argument, "the model cannot take a size of ", width, "x", height,
                 "; make both sides multiples of ", multiple, ", up to ", max_image_side);
        }
    }
    const Index most = max_batch_pixels / shape.pixels();
    if (batch < 1 || batch > most) {
        fail(Fault::argument, "a batch of ", batch, " images was given; at this size use 1 to ", most);
    }
}

void Denoiser::check_labels(std::span<const int32_t> labels) const {
    const Index classes = config_.class_count;
    if (classes == 0 && !labels.empty()) {
        fail(Fault::argument, "the model is unconditional and takes no class; leave the class out");
    }
    if (classes > 0 && labels.empty()) {
        fail(Fault::argument, "the model is class-conditional; give each image a class");
    }
    for (const int32_t label : labels) {
        if (label < 0 || label >= classes) {
            fail(Fault::argument, "class ", label, " is out of range; use 0 to ", classes - 1);
        }
    }
}

std::unique_ptr<Denoiser::Pass> Denoiser::build(const Shape& shape) {
    auto pass = std::make_unique<Pass>(Pass{shape, Graph(*backend_, weights_)});
    Graph& graph = pass->graph;
    Operations& ops = graph.operations();
    pass->x = graph.planes_input(shape);
    pass->sinusoid = graph.planes_input({shape.batch, 1, 1, config_.sinusoid_channels});
    if (config_.class_count > 0) pass->labels = graph.labels_input(shape.batch);
    const Image embedding = embed(ops, config_, ops.from_planes(pass->sinusoid), pass->labels);
    pass->out = graph.output(unet({ops, config_, embedding}, ops.from_planes(pass->x)));
    return pass;
}

void Denoiser::forward(const Shape& shape, const float* x, std::span<const float> timesteps,
                       std::span<const int32_t> labels, float* out, const KeepGoing& keep_going) {
    check_shape(shape);
    check_labels(labels);
    if (!pass_ || pass_->shape != shape) {
        pass_.reset();
        auto pass = build(shape);
        pass->graph.allocate();
        pass_ = std::move(pass);
    }
    Graph::write(pass_->x, x);
    Graph::write(pass_->sinusoid, sinusoids(config_, timesteps).data());
    if (pass_->labels != nullptr) Graph::write(pass_->labels, labels.data());
    pass_->graph.run(keep_going);
    Graph::read(pass_->out, out);
}

}  // namespace adm
