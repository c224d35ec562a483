/* Samples one image, and draws it in text. On a terminal it shows each step's estimate. */
#include <adm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { rgb = 3 };

static adm_status draw(const adm_model* model, adm_meaning meaning, const adm_images* image) {
    const size_t pixels = (size_t)image->height * image->width;
    uint8_t* bytes = malloc(pixels * rgb);
    const adm_status status = adm_to_bytes(model, meaning, image, rgb, bytes, pixels * rgb);
    for (size_t i = 0; status == ADM_OK && i < pixels; ++i) {
        const uint8_t* pixel = &bytes[i * rgb];
        fputs(pixel[0] > 127 || pixel[1] > 127 || pixel[2] > 127 ? "##" : "  ", stdout);
        if ((i + 1) % image->width == 0) putchar('\n');
    }
    free(bytes);
    return status;
}

static bool preview(const adm_step* step, void* model) {
    adm_images estimate = step->x;
    estimate.data = step->x0;
    printf("\033[Hstep %d, sigma %.2f\033[K\n", step->index, step->sigma);
    draw(model, ADM_STATE, &estimate);
    return true; /* false cancels the run */
}

int main(int argc, char** argv) {
    if (argc != 2) {
        fputs("usage: draw-digit MODEL.gguf\n", stderr);
        return 2;
    }
    adm_model* model = NULL;
    adm_sample_options options;
    adm_sample_plan plan = {.size = sizeof plan};
    adm_sample_options_init(&options, sizeof options);
    options.seed = 11;
    options.sampler = "ddpm"; /* it suits a briefly trained model */
    if (isatty(STDOUT_FILENO)) {
        fputs("\033[2J", stdout);
        options.callback = preview;
    }

    adm_status status = adm_model_load(argv[1], NULL, &model);
    options.user = model;
    if (status == ADM_OK) status = adm_plan(model, &options, &plan);
    if (status == ADM_OK) {
        float* image = malloc(plan.float_count * sizeof *image);
        status = adm_sample(model, &options, image, plan.float_count);
        const adm_images result = {image, 1, plan.channels, plan.height, plan.width};
        if (status == ADM_OK && options.callback == NULL) status = draw(model, ADM_SAMPLE, &result);
        free(image);
    }
    if (status != ADM_OK) fprintf(stderr, "%s\n", adm_last_error());
    adm_model_free(model);
    return status == ADM_OK ? 0 : 1;
}
