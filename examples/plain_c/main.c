/* Samples one image, and draws its first channel in text. */
#include <adm.h>
#include <stdio.h>
#include <stdlib.h>

static void draw(const float* image, int height, int width) {
    for (int y = 0; y < height; ++y) {
        for (int x = 0; x < width; ++x) fputs(image[y * width + x] > -0.4F ? "##" : "  ", stdout);
        putchar('\n');
    }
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
    options.seed = 7;

    adm_status status = adm_model_load(argv[1], NULL, &model);
    if (status == ADM_OK) status = adm_plan(model, &options, &plan);
    if (status == ADM_OK) {
        float* image = malloc(plan.float_count * sizeof *image);
        status = adm_sample(model, &options, image, plan.float_count);
        if (status == ADM_OK) draw(image, plan.height, plan.width);
        free(image);
    }
    if (status != ADM_OK) fprintf(stderr, "%s\n", adm_last_error());
    adm_model_free(model);
    return status == ADM_OK ? 0 : 1;
}
