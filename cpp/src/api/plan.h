// Checks the options of a run, and fills in their defaults.
#pragma once

#include <functional>
#include <string>

#include "api/model.h"
#include "sampling/samplers.h"
#include "sampling/windows.h"

namespace adm {

struct Plan {
    struct Start {
        double of_input = 0;
        double of_noise = 1;
        bool is_picture = false;  // the input; otherwise it is noise
    };

    // A restoration's own levels, in place of the walk's. It then starts from its measurement's
    // guess.
    struct Opening {
        double sigma = 0;
        bool is_calm = false;  // little is missing, so the likeliest result is better than variety
        bool operator==(const Opening&) const = default;
    };
    struct Descent {
        std::function<Opening(Index image, const Box& box)> opening;  // or empty
        double last_sigma = 0;
        bool is_noisy_already = false;  // what is measured has the first level's noise
    };

    Shape images;         // the result
    Shape state;          // of one image, as the denoiser has it
    bool takes_any_size;  // on a padded canvas, or through windows
    Shape canvas;         // one batch, padded where the network's levels do not divide a small size
    Shape window;         // what the network sees of it, and the most of those in one pass
    Index full_batch;     // of a run with images enough
    std::vector<std::vector<Region>> regions;  // for each image, or for all
    Planes holes;                              // a mask, if only they need sampling
    Index class_count;
    Planes condition;
    Planes low_res;         // which makes one
    Index factor;           // of an upscaling
    double guidance_scale;  // classifier-free; 1 is none
    Planes image;           // the task's input, or any given noise
    Start start;
    // Of some images, in a box of the canvas. Empty for a task that measures nothing.
    std::function<Measurement(Range images, const Box& box)> measure;
    Descent descent;
    const Sampler* sampler;
    Walk walk;           // without what belongs to a batch
    Index steps;         // of a whole walk from noise, of which an edit takes the last
    double strength;     // of an edit
    double noise_level;  // of the input, as a share of white; NAN where it is measured
    bool is_inversion;   // of the walk

    const std::vector<Region>& regions_of(Index index) const {
        return regions[regions.size() == 1 ? 0 : index];
    }
    Index passes_at_once() const { return guidance_scale == 1 ? 1 : 2; }  // of each image
    Index passes() const;                                                 // for each image
    Index work() const;  // passes over one window, in the whole run
};

inline bool is_guided(const adm_sample_options& options) {
    return options.classifier != nullptr || options.guidance != nullptr;
}

// The caller's functions see all images at once and whole, as they would in PyTorch.
inline bool is_watched(const adm_sample_options& options) {
    return options.callback != nullptr || options.guidance != nullptr;
}

// Levels that are spelt out are walked as the method's own code walks them.
inline bool has_literal_levels(const adm_sample_options& options) {
    return options.respacing != nullptr || options.sigmas.data != nullptr;
}

Plan plan_run(const adm_model& model, const adm_sample_options& options);

// adm_sample_plan's `settings`.
std::string settings_of(const adm_model& model, const adm_sample_options& options,
                        const Plan& plan);

}  // namespace adm
