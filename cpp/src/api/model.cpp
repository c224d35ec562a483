#include "api/model.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace adm {
namespace {

constexpr Sampler default_sampler = Sampler::ddim;
constexpr Index default_steps = 50;
// Small images share a pass, so that each weight that is read from memory does more work.
constexpr Index pixels_per_pass = 16384;
constexpr Index max_default_batch = 16;

void require_capacity(std::span<float> out, Index floats) {
    if (out.data() != nullptr && out.size() >= static_cast<size_t>(floats)) return;
    fail(Fault::argument, "the output needs room for ", floats, " floats");
}

Process plan_process(const DiffusionConfig& config, const adm_sample_options& options) {
    const Sampler sampler = options.sampler != nullptr ? sampler_named(options.sampler) : default_sampler;
    if (!std::isfinite(options.eta) || options.eta < 0 || options.eta > 1) {
        fail(Fault::argument, "eta is ", options.eta, "; use 0 to 1");
    }
    if (options.eta != 0 && sampler != Sampler::ddim) {
        fail(Fault::argument, "the ", name_of(sampler), " sampler has no eta; leave it out, or use ddim");
    }
    if (options.steps != 0 && options.respacing != nullptr) {
        fail(Fault::argument, "both steps and a respacing were given; leave one out");
    }
    const Index total = std::ssize(config.betas);
    const Index count = options.steps != 0 ? options.steps : std::min(default_steps, total);
    const std::vector<Index> timesteps = options.respacing != nullptr
                                             ? respace_timesteps(total, options.respacing)
                                             : spread_timesteps(total, count);
    return {&config, make_schedule(config, timesteps), sampler, options.eta};
}

// Relays progress to the caller's callback, and its answer to the computation.
class Progress {
public:
    Progress(const adm_sample_options& options, Index total) : options_(&options), total_(total) {}

    void advance(Index count) {
        done_ += count;
        if (!report()) fail(Fault::cancelled, "cancelled");
    }

    bool keep_going() { return Clock::now() < next_report_ || report(); }

private:
    using Clock = std::chrono::steady_clock;

    bool report() {
        next_report_ = Clock::now() + std::chrono::milliseconds(100);
        return options_->progress == nullptr || options_->progress(done_, total_, options_->user);
    }

    const adm_sample_options* options_;
    Index done_ = 0;
    Index total_;
    Clock::time_point next_report_;
};

}  // namespace

Model::Model(const std::string& path, const BackendChoice& choice)
    : file_(path), config_(read_config(file_)), backend_(choice), denoiser_(file_, config_.unet, backend_) {}

adm_model_info Model::describe() const {
    return {.size = sizeof(adm_model_info),
            .channels = static_cast<int32_t>(config_.image.channels),
            .height = static_cast<int32_t>(config_.image.height),
            .width = static_cast<int32_t>(config_.image.width),
            .size_multiple = static_cast<int32_t>(config_.unet.size_multiple()),
            .out_channels = static_cast<int32_t>(config_.unet.out_channels),
            .class_count = static_cast<int32_t>(config_.unet.class_count),
            .diffusion_steps = static_cast<int32_t>(config_.diffusion.betas.size()),
            .threads = backend_.threads(),
            .device = backend_.device().c_str(),
            .kernels = backend_.kernels()};
}

void Model::forward(const adm_batch& batch, std::span<float> out) {
    const Shape shape{batch.count, batch.height, batch.width, batch.channels};
    denoiser_.check_shape(shape);
    if (batch.x == nullptr || batch.timesteps == nullptr) {
        fail(Fault::argument, "the batch needs both x and timesteps");
    }
    require_capacity(out, shape.batch * shape.pixels() * config_.unet.out_channels);
    const auto count = static_cast<size_t>(batch.count);
    const std::scoped_lock lock(running_);
    const ThreadPool pool(backend_);
    denoiser_.forward(shape, batch.x, {batch.timesteps, count},
                      {batch.labels, batch.labels != nullptr ? count : 0}, out.data(), {});
}

Plan Model::plan(const adm_sample_options& options) const {
    if (options.num_samples < 1) {
        fail(Fault::argument, options.num_samples, " samples were asked for; ask for at least 1");
    }
    Shape shape = config_.image;
    if (options.height != 0) shape.height = options.height;
    if (options.width != 0) shape.width = options.width;
    denoiser_.check_shape(shape);
    const Index usual = std::clamp<Index>(pixels_per_pass / shape.pixels(), 1, max_default_batch);
    shape.batch = std::min<Index>(options.batch_size != 0 ? options.batch_size : usual, options.num_samples);
    denoiser_.check_shape(shape);
    if (options.labels != nullptr) {
        denoiser_.check_labels({options.labels, static_cast<size_t>(options.num_samples)});
    }
    require_memory(4.0 * options.num_samples * static_cast<double>(shape.pixels() * shape.channels),
                   "the images", "ask for fewer at a time");
    return {.images = {options.num_samples, shape.height, shape.width, shape.channels},
            .batch_size = shape.batch,
            .process = plan_process(config_.diffusion, options)};
}

std::vector<int32_t> Model::labels_of(const adm_sample_options& options, Range images) const {
    std::vector<int32_t> labels;
    const Index classes = config_.unet.class_count;
    for (Index i = images.first; classes > 0 && i < images.end(); ++i) {
        labels.push_back(options.labels != nullptr ? options.labels[i]
                                                   : label_of_seed(options.seed + i, classes));
    }
    return labels;
}

void Model::sample(const adm_sample_options& options, std::span<float> images) {
    const Plan run = plan(options);
    require_capacity(images, run.images.size());
    const std::scoped_lock lock(running_);
    const ThreadPool pool(backend_);
    Progress progress(options, run.images.batch * std::ssize(run.process.steps));
    const Index image_size = run.images.pixels() * run.images.channels;

    for (Index first = 0; first < run.images.batch; first += run.batch_size) {
        Shape shape = run.images;
        shape.batch = std::min(run.batch_size, run.images.batch - first);
        const std::vector<int32_t> labels = labels_of(options, {first, shape.batch});
        std::vector<Noise> noise;
        for (Index i = 0; i < shape.batch; ++i) noise.emplace_back(options.seed + first + i);
        const Network network = [&](std::span<const float> x, float timestep, std::span<float> out) {
            denoiser_.forward(shape, x.data(), std::vector(shape.batch, timestep), labels, out.data(),
                              [&] { return progress.keep_going(); });
        };
        adm::sample(run.process, network, noise, images.subspan(first * image_size, shape.size()),
                    [&] { progress.advance(shape.batch); });
    }
}

}  // namespace adm
