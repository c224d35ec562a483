/* A program that is compiled against the first release's header, and linked with today's library.
 * Each struct ends at a page that cannot be touched, so any access past its old size is a crash. */
#include <math.h>
#include <stdio.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#include "../data/format_1/adm.h"

enum { side = 8, floats = 3 * side * side };

static void* before_a_wall(size_t size) {
    const size_t page = 1 << 16; /* a multiple of any system's */
#ifdef _WIN32
    char* pages = VirtualAlloc(VirtualAlloc(NULL, 2 * page, MEM_RESERVE, PAGE_NOACCESS), page,
                               MEM_COMMIT, PAGE_READWRITE);
#else
    char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_NONE);
#endif
    *(size_t*)(pages + page - size) = size;
    return pages + page - size;
}

int main(int argc, char** argv) {
    adm_load_options* loading = before_a_wall(sizeof *loading);
    adm_model_info* info = before_a_wall(sizeof *info);
    adm_sample_options* options = before_a_wall(sizeof *options);
    adm_sample_plan* plan = before_a_wall(sizeof *plan);
    adm_batch* batch = before_a_wall(sizeof *batch);
    adm_model* model = NULL;
    float image[floats] = {NAN};
    float out[2 * floats] = {NAN};
    const float timestep = 0;
    adm_sample_options_init(options, sizeof *options);
    options->steps = 3;
    batch->x = (adm_images){image, 1, 3, side, side};
    batch->timesteps = &timestep;
    if (argc != 2 || adm_model_load(argv[1], loading, &model) || adm_model_describe(model, info) ||
        adm_plan(model, options, plan) || adm_sample(model, options, image, floats) ||
        adm_forward(model, batch, out, 2 * floats)) {
        puts(adm_last_error());
        return 1;
    }
    adm_model_free(model);
    return !(info->width == side && plan->steps == 3 && isfinite(image[0]) && isfinite(out[0]));
}
