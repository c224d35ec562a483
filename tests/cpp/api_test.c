/* The C API, from plain C. Under AddressSanitizer this also shows that nothing leaks. */
#include <adm.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

enum { side = 8, image_floats = 3 * side * side };

static int failures = 0;

static void expect(bool holds, const char* condition, int line) {
    if (holds) return;
    printf("line %d: %s (last error: %s)\n", line, condition, adm_last_error());
    ++failures;
}

static bool same(const float* a, const float* b) {
    for (int i = 0; i < image_floats; ++i) {
        if (a[i] != b[i]) return false;
    }
    return true;
}

static bool stop_after_two(int64_t done, int64_t total, void* user) {
    *(int64_t*)user = done;
    return total > 0 && done < 2;
}

static adm_sample_options short_run(void) {
    adm_sample_options options;
    adm_sample_options_init(&options, sizeof options);
    options.steps = 3;
    return options;
}

/* Each stands for a release that had just the fields up to there. */
static void test_structs_of_every_size(adm_model* model) {
    adm_sample_options options = short_run();
    options.blur = -1;
    options.sigmas.count = -1;
    for (size_t size = offsetof(adm_sample_options, sigmas); size <= sizeof options; ++size) {
        options.size = size;
        for (size_t part = offsetof(adm_sample_plan, eta); part <= sizeof(adm_sample_plan);
             ++part) {
            adm_sample_plan plan = {.size = part, .work = -1};
            EXPECT(adm_plan(model, &options, &plan) == ADM_OK && plan.steps == 3);
            EXPECT(plan.work == (part >= offsetof(adm_sample_plan, adds_noise) ? 3 : -1));
        }
    }
    adm_sample_plan plan = {.size = sizeof plan};
    options.size = sizeof options + 8;
    EXPECT(adm_plan(model, &options, &plan) == ADM_ERROR_ARGUMENT);
}

static void test_bad_arguments(const char* path, adm_model* model) {
    float image[image_floats];
    adm_model* other = model;
    adm_sample_options options = short_run();
    EXPECT(adm_model_load("no such file", NULL, &other) == ADM_ERROR_FILE && other == NULL);
    EXPECT(strstr(adm_last_error(), "no such file") != NULL);
    EXPECT(adm_model_load(NULL, NULL, &other) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_model_load(path, NULL, NULL) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_model_describe(model, NULL) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_sample(NULL, &options, image, image_floats) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_sample(model, &options, NULL, image_floats) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_sample(model, &options, image, image_floats - 1) == ADM_ERROR_ARGUMENT);
    options.batch_size = -1;
    EXPECT(adm_sample(model, &options, image, image_floats) == ADM_ERROR_ARGUMENT);
    options.size = 4;
    EXPECT(adm_sample(model, &options, image, image_floats) == ADM_ERROR_ARGUMENT);

    const float timestep = 0;
    adm_batch batch = {.size = sizeof batch, .x = {image, 1, 3, side, side}};
    EXPECT(adm_forward(model, &batch, image, image_floats) == ADM_ERROR_ARGUMENT);
    batch.timesteps = &timestep;
    EXPECT(adm_gradient(model, &batch, image, image_floats) == ADM_ERROR_ARGUMENT);
    batch.x.count = batch.x.height = batch.x.width = INT32_MAX;
    EXPECT(adm_forward(model, &batch, image, image_floats) == ADM_ERROR_ARGUMENT);
    adm_model_free(NULL);
}

static void test_sampling(adm_model* model, float* image) {
    adm_model_info info = {.size = sizeof info};
    EXPECT(adm_model_describe(model, &info) == ADM_OK && info.width == side &&
           info.kind == ADM_UNET);
    EXPECT(info.threads == adm_default_threads());
    adm_sample_options options = short_run();
    adm_sample_plan plan = {.size = sizeof plan};
    EXPECT(adm_plan(model, &options, &plan) == ADM_OK && plan.float_count == image_floats);

    int64_t done = 0;
    options.progress = stop_after_two;
    options.user = &done;
    EXPECT(adm_sample(model, &options, image, image_floats) == ADM_CANCELLED && done == 2);
    options.progress = NULL;
    EXPECT(adm_sample(model, &options, image, image_floats) == ADM_OK);
}

static bool stop_at_once(int64_t done, int64_t total, void* user) {
    *(int64_t*)user = total - done;
    return false;
}

static void test_restoring_defaults(adm_model* model, const float* image) {
    adm_sample_options options = short_run();
    adm_sample_plan plan = {.size = sizeof plan};
    options.task = ADM_UPSCALE;
    options.image = (adm_images){image, 1, 3, side, side};
    EXPECT(adm_plan(model, &options, &plan) == ADM_OK && plan.eta == 0.85);
    options.eta = 0;
    EXPECT(adm_plan(model, &options, &plan) == ADM_OK && plan.eta == 0);

    const float eight_bits[side * side] = {255, 3};
    options.task = ADM_INPAINT;
    options.mask = (adm_images){eight_bits, 1, 1, side, side};
    EXPECT(adm_plan(model, &options, &plan) == ADM_ERROR_ARGUMENT);
}

static void test_a_pass_can_be_cancelled(adm_model* model, const float* image) {
    const float timestep = 0;
    float out[2 * image_floats];
    int64_t left = 0;
    const adm_batch batch = {sizeof batch,
                             {image, 1, 3, side, side},
                             &timestep,
                             .progress = stop_at_once,
                             .user = &left};
    EXPECT(adm_forward(model, &batch, out, sizeof out / sizeof *out) == ADM_CANCELLED && left == 1);
}

/* The slope along one value, by central differences. */
static void test_a_gradient(adm_model* model, const float* image) {
    const double sigma = 0.5;
    const float step = 0.01F;
    float x[image_floats], cotangent[image_floats] = {1}, gradient[image_floats];
    float above[image_floats], below[image_floats];
    memcpy(x, image, sizeof x);
    const adm_batch batch = {.size = sizeof batch, .x = {x, 1, 3, side, side}};
    const adm_images weights = {cotangent, 1, 3, side, side};
    EXPECT(adm_denoise_vjp(model, &batch, &sigma, &weights, gradient, image_floats) == ADM_OK);
    x[0] += step;
    EXPECT(adm_denoise(model, &batch, &sigma, above, image_floats) == ADM_OK);
    x[0] -= 2 * step;
    EXPECT(adm_denoise(model, &batch, &sigma, below, image_floats) == ADM_OK);
    EXPECT(fabsf((above[0] - below[0]) / (2 * step) - gradient[0]) < 0.05F * fabsf(gradient[0]));
    EXPECT(adm_vjp(model, &batch, NULL, gradient, image_floats) == ADM_ERROR_ARGUMENT);
}

/* Denoises the state again, with the model that is sampling, and then greys the estimate. */
static bool check_and_grey(const adm_step* step, void* model) {
    float again[image_floats];
    const adm_batch batch = {.size = sizeof batch, .x = step->x};
    EXPECT(adm_denoise(model, &batch, &step->sigma, again, image_floats) == ADM_OK);
    for (int i = 0; i < image_floats; ++i) {
        const float clipped = again[i] < -1 ? -1 : again[i] > 1 ? 1 : again[i];
        EXPECT(fabsf(clipped - step->x0[i]) < 1e-3F);
        step->x0[i] = 0.5F;
    }
    return true;
}

static bool keep_first_state(const adm_step* step, float* gradient, void* kept) {
    memcpy(kept, step->x.data, image_floats * sizeof(float));
    gradient[0] = 1;
    return false;
}

static void test_step_by_step(const char* path) {
    static char bytes[1 << 22];
    FILE* file = fopen(path, "rb");
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    adm_model* model = NULL;
    const adm_load_options on_cpu = {.size = sizeof on_cpu, .device = "cpu"};
    EXPECT(adm_model_load_memory(bytes, size / 2, &on_cpu, &model) == ADM_ERROR_FILE);
    EXPECT(adm_model_load_memory(NULL, size, &on_cpu, &model) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_model_load_memory(bytes, size, &on_cpu, &model) == ADM_OK);
    memset(bytes, 0, size);

    float image[image_floats];
    const double sigmas[] = {3, 1, 0.2};
    adm_sample_options options;
    adm_sample_options_init(&options, sizeof options);
    options.sigmas = (adm_reals){sigmas, 3};
    options.callback = check_and_grey;
    options.user = model;
    EXPECT(adm_sample(model, &options, image, image_floats) == ADM_OK && image[9] == 0.5F);

    float first[image_floats];
    options.guidance = keep_first_state;
    options.user = first;
    EXPECT(adm_sample(model, &options, image, image_floats) == ADM_CANCELLED);
    EXPECT(adm_noise(0, image, image_floats) == ADM_OK && same(image, first));
    adm_model_free(model);
}

/* A ggml that is built with assertions aborts on what overflows. */
static void test_values_that_are_not_finite(const char* path, const char* kernels) {
    const adm_load_options options = {.size = sizeof options, .device = "cpu", .kernels = kernels};
    float x[image_floats] = {INFINITY};
    float timestep = 0;
    const adm_batch batch = {
        .size = sizeof batch, .x = {x, 1, 3, side, side}, .timesteps = &timestep};
    float out[2 * image_floats] = {0};
    const size_t room = sizeof out / sizeof *out;
    adm_model* model = NULL;
    EXPECT(adm_model_load(path, &options, &model) == ADM_OK);
    EXPECT(adm_forward(model, &batch, out, room) == ADM_ERROR_ARGUMENT);
    for (int i = 0; i < image_floats; ++i) x[i] = i % 7 < 3 ? 3.4e38F : -3.4e38F;
    EXPECT(adm_forward(model, &batch, out, room) == ADM_ERROR_COMPUTE);
    timestep = NAN;
    EXPECT(adm_forward(model, &batch, out, room) == ADM_ERROR_ARGUMENT);
    adm_model_free(model);
}

static void test_many_lives(const char* path, const float* expected) {
    const adm_load_options on_cpu = {.size = sizeof on_cpu, .device = "cpu", .threads = 2};
    const adm_sample_options options = short_run();
    for (int i = 0; i < 200; ++i) {
        float image[image_floats] = {0};
        adm_model* model = NULL;
        EXPECT(adm_model_load(path, &on_cpu, &model) == ADM_OK);
        EXPECT(adm_sample(model, &options, image, image_floats) == ADM_OK && same(image, expected));
        adm_model_free(model);
    }
}

typedef struct {
    const char* path;
    adm_model* shared;
    const float* expected;
    bool agrees;
} thread_job;

static void* sample_shared_and_own(void* argument) {
    thread_job* job = argument;
    const adm_load_options on_cpu = {.size = sizeof on_cpu, .device = "cpu", .threads = 3};
    const adm_sample_options options = short_run();
    adm_model* models[2] = {job->shared, NULL};
    job->agrees = adm_model_load(job->path, &on_cpu, &models[1]) == ADM_OK;
    for (int i = 0; i < 10 && job->agrees; ++i) {
        float image[image_floats] = {0};
        job->agrees = adm_sample(models[i % 2], &options, image, image_floats) == ADM_OK &&
                      same(image, job->expected);
    }
    adm_model_free(models[1]);
    return NULL;
}

static void test_threads(const char* path, adm_model* model, const float* expected) {
    thread_job jobs[2] = {{path, model, expected, false}, {path, model, expected, false}};
    pthread_t other;
    EXPECT(pthread_create(&other, NULL, sample_shared_and_own, &jobs[0]) == 0);
    sample_shared_and_own(&jobs[1]);
    EXPECT(pthread_join(other, NULL) == 0 && jobs[0].agrees && jobs[1].agrees);
}

/* The file is guided-diffusion's, which truncates. tests/cpp/test_bytes.py has other ranges. */
static void test_bytes(const adm_model* model) {
    const float planes[] = {-2, NAN, 0.003F, 0, 0.999F, 9};
    const adm_images image = {planes, 1, 3, 1, 2};
    const uint8_t truncated[] = {0, 127, 254, 255, 0, 127, 255, 255};
    const uint8_t rounded[] = {0, 128, 255, 0, 128, 255};
    uint8_t bytes[8] = {0};
    EXPECT(adm_to_bytes(model, ADM_SAMPLE, &image, 4, bytes, 8) == ADM_OK);
    EXPECT(memcmp(bytes, truncated, 8) == 0);
    EXPECT(adm_to_bytes(model, ADM_PICTURE, &image, 3, bytes, 6) == ADM_OK);
    EXPECT(memcmp(bytes, rounded, 6) == 0);
    EXPECT(adm_to_bytes(model, ADM_SAMPLE, &image, 4, bytes, 7) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_to_bytes(model, ADM_SAMPLE, &image, 1, bytes, 8) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_to_bytes(model, ADM_SAMPLE, &image, -3, bytes, 8) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_to_bytes(model, ADM_MASK, &image, 3, bytes, 8) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_to_bytes(model, ADM_CONDITION, &image, 3, bytes, 8) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_to_bytes(model, 5, &image, 3, bytes, 8) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_to_bytes(model, ADM_SAMPLE, NULL, 3, bytes, 8) == ADM_ERROR_ARGUMENT);

    const uint8_t black_and_clear[] = {0, 255, 0, 0};
    adm_pixels pixels = {black_and_clear, 1, 2, 1, 2};
    float floats[6] = {0};
    EXPECT(adm_from_bytes(model, ADM_PICTURE, &pixels, floats, 6) == ADM_OK);
    for (int i = 0; i < 6; ++i) EXPECT(floats[i] == (i % 2 == 0 ? -1 : 1));
    EXPECT(adm_from_bytes(model, ADM_PICTURE, &pixels, floats, 5) == ADM_ERROR_ARGUMENT);
    EXPECT(adm_from_bytes(model, ADM_MASK, &pixels, floats, 6) == ADM_ERROR_ARGUMENT);
    pixels.channels = 1;
    EXPECT(adm_from_bytes(model, ADM_MASK, &pixels, floats, 2) == ADM_OK);
    EXPECT(floats[0] == 0 && floats[1] == 1);
    pixels.count = pixels.height = pixels.width = INT32_MAX;
    EXPECT(adm_from_bytes(model, ADM_MASK, &pixels, floats, 6) == ADM_ERROR_ARGUMENT);
}

int main(int argc, char** argv) {
    const adm_load_options on_cpu = {.size = sizeof on_cpu, .device = "cpu"};
    adm_model* model = NULL;
    if (argc != 2 || adm_model_load(argv[1], &on_cpu, &model) != ADM_OK) {
        printf("usage: api-test tiny.gguf\n%s\n", adm_last_error());
        return 2;
    }
    float image[image_floats] = {0};
    test_structs_of_every_size(model);
    test_bad_arguments(argv[1], model);
    test_bytes(model);
    test_sampling(model, image);
    test_restoring_defaults(model, image);
    test_a_pass_can_be_cancelled(model, image);
    test_a_gradient(model, image);
    test_step_by_step(argv[1]);
    test_threads(argv[1], model, image);
    adm_model_free(model);
    test_values_that_are_not_finite(argv[1], "auto");
    test_values_that_are_not_finite(argv[1], "portable");
    test_many_lives(argv[1], image);
    return failures == 0 ? 0 : 1;
}
