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
 * Any thread may make any call. Calls on one model take turns; different models run at once.
 * A struct that starts with `size` can gain fields in later releases; set it to its sizeof.
 */
#ifndef ADM_H
#define ADM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ADM_API __attribute__((visibility("default")))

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
    ADM_CANCELLED = 6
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

/* Models */

typedef struct adm_model adm_model;

/* NULL and 0 choose the defaults. */
typedef struct adm_load_options {
    size_t size;
    const char* device;  /* "auto", "cpu", "cuda", "vulkan", "metal", or such as "cuda:1" */
    const char* kernels; /* "auto", "portable", or an instruction set such as "avx2" */
    int32_t threads;     /* default: the cores that the process may use */
} adm_load_options;

typedef enum adm_kind { ADM_UNET = 0, ADM_UPSAMPLER = 1, ADM_CLASSIFIER = 2 } adm_kind;

/* The strings live as long as the model. */
typedef struct adm_model_info {
    size_t size;
    int32_t kind;     /* an adm_kind */
    int32_t channels; /* of an image */
    int32_t height;   /* in training; 0 if a classifier does not know it */
    int32_t width;
    int32_t size_multiple; /* other heights and widths must be multiples of this */
    int32_t out_channels;  /* `channels`, twice that with a variance, or a classifier's classes */
    int32_t class_count;   /* 0: unconditional */
    int32_t low_res_size;  /* of an upsampler's input, in training */
    int32_t diffusion_steps;
    int32_t threads;
    const char* device;
    const char* kernels;
    const char* weight_type; /* the coarsest in the file, such as "f16" */
} adm_model_info;

/* `options` may be NULL. On failure *model is NULL. */
ADM_API adm_status adm_model_load(const char* path, const adm_load_options* options,
                                  adm_model** model);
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

typedef struct adm_batch {
    size_t size;
    adm_images x;
    const float* timesteps; /* one for each image, as the network sees them */
    const int32_t* labels;  /* one for each image, if the model is class-conditional */
    adm_images low_res;     /* for an upsampler: one for each image, or one for all */
} adm_batch;

/* Writes [count][out_channels][height][width], or a classifier's logits, [count][out_channels].
 * `capacity` counts the floats at `out`. */
ADM_API adm_status adm_forward(adm_model* model, const adm_batch* batch, float* out,
                               size_t capacity);
/* Writes a classifier's d log p(label | x) / dx, which is shaped like x. */
ADM_API adm_status adm_gradient(adm_model* classifier, const adm_batch* batch, float* out,
                                size_t capacity);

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

/* Sampling */

/* Called on the sampling thread after each step, and about ten times a second within a step.
 * `done` and `total` count steps times images. Return false to cancel. It must use neither model.
 */
typedef bool (*adm_progress)(int64_t done, int64_t total, void* user);

typedef enum adm_task {
    ADM_GENERATE = 0, /* from the seed's noise, or from `image` as the noise */
    /* These three use the null-space sampler, DDNM. An eta of 0.85 suits it. */
    ADM_INPAINT = 1,
    ADM_UPSCALE = 2,  /* the result's blocks average to `image` */
    ADM_COLORIZE = 3, /* the result's channels average to `image`, which has one */
    ADM_EDIT = 4,     /* SDEdit: adds noise to `image`, and samples on from there */
    ADM_INVERT = 5    /* gives the noise from which DDIM, with the same steps, returns to `image` */
} adm_task;

typedef struct adm_sample_options {
    size_t size;
    int32_t num_samples;
    uint64_t seed;         /* image i is what PyTorch samples after torch.manual_seed(seed + i) */
    const char* sampler;   /* "ddpm", "ddim" or "dpmpp2m"; NULL: the default */
    int32_t steps;         /* spread evenly; 0: the default, or `respacing` */
    const char* respacing; /* guided-diffusion's timestep_respacing, or NULL */
    double eta;            /* DDIM's share of fresh noise, 0 to 1 */
    const int32_t* labels; /* [num_samples]; NULL: each image's class follows from its seed */
    int32_t height;        /* 0: as in training, or for an upsampler, enlarged as in training */
    int32_t width;
    int32_t batch_size; /* images in one pass, which never changes them; 0: chosen by their size */
    adm_model* classifier; /* guides each image toward its class, if not NULL */
    double classifier_scale;
    adm_images low_res; /* for an upsampler: one for each sample, or one for all */
    int32_t task;       /* an adm_task */
    adm_images image;   /* one for each sample, or one for all; tasks 1 to 4 take any size */
    adm_images mask;    /* ADM_INPAINT: one channel, over 0.5 where pixels are to be generated */
    int32_t factor;     /* ADM_UPSCALE */
    int32_t resample;   /* DDNM takes each step this many times */
    double noise_level; /* DDNM: the deviation of the noise in `image`, as a share of its range */
    double strength;    /* ADM_EDIT: the share of the steps to take, 0 to 1 */
    adm_progress progress;
    void* user;
} adm_sample_options;

/* What a run will do, with the defaults filled in. */
typedef struct adm_sample_plan {
    size_t size;
    size_t float_count; /* of all images */
    int32_t channels;
    int32_t height;
    int32_t width;
    int32_t steps; /* passes through the network, for each image */
    int32_t batch_size;
    int32_t class_count; /* of the model or its classifier; 0: the images have no class */
    const char* sampler;
} adm_sample_plan;

/* Sets the defaults: one image, seed 0, a classifier scale of 1, factor 2, resample 1 and
 * strength 0.5. Pass sizeof *options. */
ADM_API void adm_sample_options_init(adm_sample_options* options, size_t size);
/* Checks the options as adm_sample would, without sampling. Set plan->size first. */
ADM_API adm_status adm_plan(const adm_model* model, const adm_sample_options* options,
                            adm_sample_plan* plan);
/* Writes [num_samples][channels][height][width]. `capacity` counts the floats at `images`. */
ADM_API adm_status adm_sample(adm_model* model, const adm_sample_options* options, float* images,
                              size_t capacity);
/* The class that an image with this seed gets when no labels are given; -1 without classes. */
ADM_API int32_t adm_label_of_seed(uint64_t seed, int32_t class_count);

#ifdef __cplusplus
}
#endif

#endif
