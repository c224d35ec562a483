/* libadm: samples images from guided-diffusion (ADM) models stored as GGUF.
 *
 *     adm_model* model = NULL;
 *     adm_sample_options options;
 *     adm_sample_plan plan = {.size = sizeof plan};
 *     adm_sample_options_init(&options, sizeof options);
 *     options.seed = 7;
 *     if (adm_model_load("model.gguf", NULL, &model) || adm_plan(model, &options, &plan)) {
 *         fprintf(stderr, "%s\n", adm_last_error());
 *     } else {
 *         float* image = malloc(plan.float_count * sizeof(float));
 *         if (adm_sample(model, &options, image, plan.float_count) == ADM_OK) show(image);
 *         free(image);
 *     }
 *     adm_model_free(model);
 *
 * Images are float32 in PyTorch's order, [batch][channel][height][width], from about -1 to 1.
 * adm_to_bytes and adm_from_bytes convert them to and from pixels.
 * Paths and other texts are UTF-8.
 * Any thread may make any call. Passes through one model take turns; different models run at once.
 * A forked process can use a model that was idle and on the CPU; any other gives it an error.
 * A struct that starts with `size` can gain fields; set it to its sizeof. A program that was
 * compiled against an earlier release goes on working.
 */
#ifndef ADM_H
#define ADM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define ADM_API __attribute__((visibility("default")))
#elif defined(adm_EXPORTS) /* the library itself is being built */
#define ADM_API __declspec(dllexport)
#else
#define ADM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum adm_status {
    ADM_OK = 0,
    ADM_ERROR_ARGUMENT = 1,
    ADM_ERROR_FILE = 2, /* missing, damaged, or not one of our models */
    ADM_ERROR_DEVICE = 3,
    ADM_ERROR_MEMORY = 4,
    ADM_ERROR_COMPUTE = 5, /* the device failed, or a NaN appeared */
    ADM_CANCELLED = 6,
    ADM_ERROR_OLD_FORMAT = 7 /* `adm convert OLD.gguf NEW.gguf` brings the file up to date */
} adm_status;

ADM_API const char* adm_version(void);

/* The cause and remedy of this thread's latest failure. Valid until its next failure. */
ADM_API const char* adm_last_error(void);

typedef struct adm_device {
    const char* name; /* "cpu", or such as "cuda:0" */
    const char* description;
    size_t free_bytes;
    size_t total_bytes;
} adm_device;

/* The devices of this build, in the order in which "auto" prefers them. Writes at most `capacity`
 * rows, and sets *count to the number that there are. */
ADM_API adm_status adm_list_devices(adm_device* rows, size_t capacity, size_t* count);

/* The threads that a model takes by default: the cores that the affinity mask and the container's
 * quota allow. Processes that share those cores should divide this among them. */
ADM_API int32_t adm_default_threads(void);

/* The values of `kernels` that this CPU runs, the fastest first, with commas between. Machines that
 * share a run should take the same, since each rounds in its own way. */
ADM_API const char* adm_cpu_kernels(void);

/* Models */

typedef struct adm_model adm_model;

/* NULL and 0 choose the defaults. */
typedef struct adm_load_options {
    size_t size;
    const char* device;  /* "auto", "cpu", "cuda", "vulkan", "metal", or such as "cuda:1" */
    const char* kernels; /* "auto", "portable", "cuda", or an instruction set such as "avx2" */
    int32_t threads;     /* default: the cores that the process may use */
    /* "exact" multiplies floats. "fast" takes 16-bit integers where they gain, and is the default
     * unless all weights are f32, or the network has a ReLU. */
    const char* precision;
    const char* name; /* what messages call a model that is loaded from memory */
} adm_load_options;

typedef enum adm_kind {
    ADM_UNET = 0,
    ADM_UPSAMPLER = 1,
    ADM_CLASSIFIER = 2,
    ADM_CONDITIONED = 3, /* on a picture */
    ADM_INPAINTER = 4    /* trained to fill holes */
} adm_kind;

/* The strings and arrays live as long as the model. */
typedef struct adm_model_info {
    size_t size;
    int32_t kind;     /* an adm_kind */
    int32_t channels; /* of an image */
    int32_t height;   /* in training; 0 if a classifier does not know it */
    int32_t width;
    int32_t size_multiple;   /* other heights and widths must be multiples of this */
    int32_t out_channels;    /* `channels`, twice that with a variance, or a classifier's classes */
    int32_t class_count;     /* 0: unconditional */
    int32_t low_res_size;    /* of an upsampler's input, in training */
    int32_t diffusion_steps; /* 0 for a model that was trained on any noise level */
    int32_t threads;
    const char* device;
    const char* kernels;
    const char* weight_type; /* the coarsest in the file, such as "f16" */
    const char* checksum;    /* of the settings and weights: 16 hex digits that tell models apart */
    /* The diffusion process. Both arrays hold `diffusion_steps` values, from the least noise up. */
    const double* betas;
    const double* sigmas;   /* the noise over the signal */
    const char* prediction; /* of the network, such as "epsilon", "v" or "edm" */
    const char* variance;   /* of a DDPM step, such as "learned_range" */
    float timestep_scale;   /* the network sees a step's index times this */
    bool clip_denoised;
    const int32_t* attention_heads; /* of each attention layer, in the order of running */
    int32_t attention_layers;
    const char* precision; /* in effect: "exact" also where "fast" would gain nothing */
    const char* note;      /* why "auto" had to take slower kernels or the CPU; otherwise empty */
    /* The range of the network's data, in which single passes and callbacks deal. The pictures that
     * adm_sample takes and gives always run from -1 to 1. */
    double black;
    double white;
    bool rounds; /* its family's code rounds floats to bytes; guided-diffusion's truncates them */
    int32_t condition_channels; /* that the network takes beside the noisy ones */
    int32_t null_class;         /* the empty one of classifier-free guidance, or -1 */
    /* In a latent model, `channels`, `height` and `width` are the latent's, in which single passes
     * and callbacks deal. A picture's sides are `picture_scale` times as long. */
    int32_t picture_channels;
    int32_t picture_scale;
    bool is_latent;
    /* Of a picture that is given as the condition. adm_from_bytes scales it so. */
    double condition_black;
    double condition_white;
    int32_t fitted_passes; /* of the sampler that `adm tune` stored, or 0 */
} adm_model_info;

/* `options` may be NULL. On failure *model is NULL. */
ADM_API adm_status adm_model_load(const char* path, const adm_load_options* options,
                                  adm_model** model);
/* From a GGUF file's bytes, which are not needed after the call. */
ADM_API adm_status adm_model_load_memory(const void* data, size_t bytes,
                                         const adm_load_options* options, adm_model** model);
ADM_API void adm_model_free(adm_model* model);
/* Set info->size first. */
ADM_API adm_status adm_model_describe(const adm_model* model, adm_model_info* info);

/* One pass through the network */

typedef struct adm_images {
    const float* data; /* NULL: none */
    int32_t count;
    int32_t channels;
    int32_t height;
    int32_t width;
} adm_images;

/* Called on the calling thread after each step and, on the CPU, about ten times a second within a
 * pass. `done` and `total` count passes times images, or times the windows of large ones. Return
 * false to cancel. It must use neither model. */
typedef bool (*adm_progress)(int64_t done, int64_t total, void* user);

typedef struct adm_batch {
    size_t size;
    adm_images x;
    const float* timesteps; /* one for each image, as the network sees them */
    const int32_t* labels;  /* one for each image, if the model is class-conditional */
    adm_images low_res;     /* for an upsampler: one for each image, or one for all */
    adm_progress progress;  /* may be NULL */
    void* user;
    adm_images condition; /* of the size of x, as the network takes it: one for each, or for all */
} adm_batch;

/* Writes [count][out_channels][height][width], or a classifier's logits, [count][out_channels].
 * `capacity` counts the floats at `out`. */
ADM_API adm_status adm_forward(adm_model* model, const adm_batch* batch, float* out,
                               size_t capacity);
/* Writes a classifier's d log p(label | x) / dx, which is shaped like x. */
ADM_API adm_status adm_gradient(adm_model* classifier, const adm_batch* batch, float* out,
                                size_t capacity);

/* With x = image + sigma * noise, writes the estimate of the image, unclipped. `sigmas` has one
 * for each image, and stands for the batch's timesteps. */
ADM_API adm_status adm_denoise(adm_model* model, const adm_batch* batch, const double* sigmas,
                               float* out, size_t capacity);
/* These two write d <cotangent, result> / dx, which is shaped like x, for the result of adm_forward
 * and of adm_denoise. The cotangent may leave out a variance's channels. From the first such call
 * on, a pass of that size keeps its activations, and the next call with the same batch uses them.
 */
ADM_API adm_status adm_vjp(adm_model* model, const adm_batch* batch, const adm_images* cotangent,
                           float* out, size_t capacity);
ADM_API adm_status adm_denoise_vjp(adm_model* model, const adm_batch* batch, const double* sigmas,
                                   const adm_images* cotangent, float* out, size_t capacity);
/* A latent model's two ends. They read only the batch's x, and its progress. Encoding does not
 * quantise, and decoding does. */
ADM_API adm_status adm_encode(adm_model* model, const adm_batch* batch, float* out,
                              size_t capacity);
ADM_API adm_status adm_decode(adm_model* model, const adm_batch* batch, float* out,
                              size_t capacity);
/* The unit noise that this seed starts from, for an image of `count` values. */
ADM_API adm_status adm_noise(uint64_t seed, float* out, size_t count);

typedef struct adm_timing {
    const char* operation; /* such as "conv 3x3" */
    int32_t channels;      /* of its result */
    int32_t height;
    int32_t width;
    double flops; /* of the textbook algorithm, whichever was used */
    double seconds;
} adm_timing;

/* Where the time of the model's latest pass went, for the tuned kernels. Writes at most `capacity`
 * rows, and sets *count to the number that there are. */
ADM_API adm_status adm_profile(adm_model* model, adm_timing* rows, size_t capacity, size_t* count);

/* Floats and bytes */

/* What the floats are. With the model's file, this decides their range, channels and rounding. */
typedef enum adm_meaning {
    ADM_SAMPLE = 0,  /* what ADM_GENERATE gives; it gets the bytes that the model's family writes */
    ADM_PICTURE = 1, /* the input or result of any other task; a kept pixel comes back as it was */
    ADM_STATE = 2,   /* what single passes and callbacks deal in, unless that is a latent */
    ADM_CONDITION = 3, /* a `condition` or a `low_res` */
    ADM_MASK = 4       /* one value for each pixel, white in the hole */
} adm_meaning;

/* [count][height][width][channels]. A pixel has the model's channels. For a model of 1 or 3, it
 * may also be grey (1), grey and alpha (2), RGB (3) or RGBA (4). */
typedef struct adm_pixels {
    const void* data;
    int32_t count;
    int32_t channels;
    int32_t height;
    int32_t width;
    bool is_deep; /* each value is a uint16_t, and not a byte */
} adm_pixels;

/* Writes opaque pixels of `channels` bytes. `capacity` counts the bytes at `out`. */
ADM_API adm_status adm_to_bytes(const adm_model* model, int32_t meaning, const adm_images* images,
                                int32_t channels, uint8_t* out, size_t capacity);
/* Writes [count][the model's channels][height][width]. Transparent pixels are laid on white, and a
 * grey model refuses colours. */
ADM_API adm_status adm_from_bytes(const adm_model* model, int32_t meaning, const adm_pixels* pixels,
                                  float* out, size_t capacity);

/* Sampling */

typedef enum adm_task {
    ADM_GENERATE = 0, /* from the seed's noise, or from `image` as the noise */
    /* These three use the null-space sampler, DDNM, unless the model was trained for the task. */
    ADM_INPAINT = 1,
    ADM_UPSCALE = 2,  /* the result shrinks to `image` */
    ADM_COLORIZE = 3, /* the result's channels average to `image`, or to its own average */
    ADM_EDIT = 4,     /* SDEdit: adds noise to `image`, and samples on from there */
    ADM_INVERT = 5, /* gives the noise from which a run with the same options returns to `image` */
    ADM_DEBLUR = 6, /* DiffPIR: undoes a convolution by `kernel`, or by a Gaussian of `blur` */
    ADM_DENOISE = 7 /* removes white noise of `noise_level`, or of the level that it measures */
} adm_task;

typedef struct adm_reals {
    const double* data; /* NULL: none */
    int32_t count;
} adm_reals;

/* One batch at one step, for the length of a call. A restored image may be padded to its right and
 * below. */
typedef struct adm_step {
    int32_t index;       /* counts the batch's passes, from 0 */
    int32_t first_image; /* of the run; 0 unless batch_size was given */
    double sigma;
    float timestep;
    adm_images x;
    float* x0; /* shaped like x; NULL for guidance */
} adm_step;

/* Both run on the sampling thread, may use any model, and cancel the run by returning false.
 * The first sees x = image + sigma * noise and the estimate x0, which it may change. */
typedef bool (*adm_step_callback)(const adm_step* step, void* user);
/* This sees x as the network does, and writes d log p / dx, as guided-diffusion's cond_fn does. */
typedef bool (*adm_guidance)(const adm_step* step, float* gradient, void* user);

/* adm_list_options gives each field's range and help. NULL, NAN and a count or a
 * size of 0 leave the choice to us. */
typedef struct adm_sample_options {
    size_t size;
    int32_t num_samples;
    uint64_t seed;         /* image i is what PyTorch samples after torch.manual_seed(seed + i) */
    const char* sampler;   /* such as "ipndm", "ddpm" or "ddim" */
    int32_t steps;         /* or `respacing`, or `sigmas` */
    const char* respacing; /* guided-diffusion's timestep_respacing */
    double eta;            /* the share of fresh noise in a step of DDIM, DDNM or DiffPIR */
    const int32_t* labels; /* [num_samples]; a restoration needs them if there are classes */
    int32_t height;
    int32_t width;
    int32_t batch_size;
    adm_model* classifier;
    double classifier_scale; /* of the classifier's gradient, and of `guidance` */
    adm_images low_res;      /* for an upsampler: one for each sample, or one for all */
    int32_t task;            /* an adm_task */
    adm_images image; /* one for each sample, or one for all; all tasks but 0 and 5 take any size */
    adm_images mask;  /* ADM_INPAINT: one channel from 0 to 1, over 0.5 in the hole */
    int32_t factor;   /* ADM_UPSCALE */
    int32_t resample; /* DDNM takes each step this many times */
    double noise_level; /* the deviation of the noise in `image`, as a share of its range */
    double strength;    /* ADM_EDIT: the share of the steps to take */
    adm_progress progress;
    void* user;       /* for all three functions */
    adm_reals sigmas; /* the noise levels, falling; the last step goes on to 0 */
    adm_step_callback callback;
    adm_guidance guidance;
    adm_images kernel; /* ADM_DEBLUR: one plane, which is scaled to a sum of 1 */
    double blur;       /* in its place: a Gaussian's deviation, in pixels */
    adm_images
        condition; /* of any size, as the network takes it: one for each sample, or for all */
    double guidance_scale; /* classifier-free: empty + scale * (wanted - empty) */
} adm_sample_options;

/* A field of adm_sample_options, for bindings and command lines. Lists have commas between. */
typedef struct adm_option {
    const char* name;
    size_t offset;
    /* "whole" (int32_t), "seed" (uint64_t), "real" (double), "text", "reals", "images", "labels",
     * "model" or "pointer" */
    const char* type;
    double least; /* of a number */
    double most;
    const char* tasks;   /* those that have it; NULL: all */
    const char* flag;    /* such as "--steps N"; NULL if no command line has it in this form */
    const char* help;    /* with the default */
    const char* choices; /* of a text, or the names of a whole number's values; or NULL */
} adm_option;

/* In the struct's order. Writes at most `capacity` rows, and sets *count to the number of all. */
ADM_API adm_status adm_list_options(adm_option* rows, size_t capacity, size_t* count);

/* What a run will do, with the defaults filled in. */
typedef struct adm_sample_plan {
    size_t size;
    size_t float_count; /* of all images */
    int32_t channels;
    int32_t height;
    int32_t width;
    int32_t steps; /* noise levels, for each image */
    int32_t batch_size;
    int32_t class_count; /* of the model or its classifier; 0: the images have no class */
    const char* sampler;
    double eta;
    double strength;
    int32_t full_batch_size; /* what batch_size would be with samples enough */
    /* Lines of NAME=VALUE: all that decides an image but its seed, its class, its inputs and your
     * functions. Valid until this thread's next adm_plan. */
    const char* settings;
    int64_t work;    /* the `total` of adm_progress */
    bool adds_noise; /* after the first draw */
    int32_t passes;  /* through the network, for each image */
} adm_sample_plan;

/* Sets the defaults. Pass sizeof *options. */
ADM_API void adm_sample_options_init(adm_sample_options* options, size_t size);
/* Checks the options as adm_sample would, without sampling, but does not insist on labels. Set
 * plan->size first. */
ADM_API adm_status adm_plan(const adm_model* model, const adm_sample_options* options,
                            adm_sample_plan* plan);
/* Writes [num_samples][channels][height][width]. `capacity` counts the floats at `images`. */
ADM_API adm_status adm_sample(adm_model* model, const adm_sample_options* options, float* images,
                              size_t capacity);
/* The class that an image with this seed gets when no labels are given; -1 without classes. */
ADM_API int32_t adm_label_of_seed(uint64_t seed, int32_t class_count);
/* The same for a model with an empty class, which no seed draws. */
ADM_API int32_t adm_label_of_seed_except(uint64_t seed, int32_t class_count, int32_t null_class);

#ifdef __cplusplus
}
#endif

#endif
