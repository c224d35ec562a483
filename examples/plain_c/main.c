/* Samples one image, and draws it in text. On a terminal it shows each step's estimate. */
#include <adm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void draw(const float* image, const adm_sample_plan* plan) {
    const int pixels = plan->height * plan->width;
    for (int i = 0; i < pixels; ++i) {
        bool lit = false;
        for (int channel = 0; channel < plan->channels; ++channel)
            lit = lit || image[channel * pixels + i] > 0;
        fputs(lit ? "##" : "  ", stdout);
        if ((i + 1) % plan->width == 0) putchar('\n');
    }
}

static bool preview(const adm_step* step, void* plan) {
    printf("\033[Hstep %d, sigma %.2f\033[K\n", step->index, step->sigma);
    draw(step->x0, plan);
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
        options.user = &plan;
    }

    adm_status status = adm_model_load(argv[1], NULL, &model);
    if (status == ADM_OK) status = adm_plan(model, &options, &plan);
    if (status == ADM_OK) {
        float* image = malloc(plan.float_count * sizeof *image);
        status = adm_sample(model, &options, image, plan.float_count);
        if (status == ADM_OK && options.callback == NULL) draw(image, &plan);
        free(image);
    }
    if (status != ADM_OK) fprintf(stderr, "%s\n", adm_last_error());
    adm_model_free(model);
    return status == ADM_OK ? 0 : 1;
}
