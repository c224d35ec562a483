// Opens a file with ggml's own loader, and prints each tensor's Adler-32 and name.
#include <ggml-cpp.h>

#include <cstdint>
#include <iostream>
#include <span>

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    ggml_context* loaded = nullptr;
    const gguf_context_ptr file(gguf_init_from_file(argv[1], {.no_alloc = false, .ctx = &loaded}));
    const ggml_context_ptr tensors(loaded);
    if (!file) return 1;
    for (int64_t id = 0; id < gguf_get_n_tensors(file.get()); ++id) {
        const ggml_tensor* tensor = ggml_get_tensor(loaded, gguf_get_tensor_name(file.get(), id));
        uint32_t low = 1;
        uint32_t high = 0;
        for (const uint8_t byte :
             std::span(static_cast<uint8_t*>(tensor->data), ggml_nbytes(tensor))) {
            low = (low + byte) % 65521;
            high = (high + low) % 65521;
        }
        std::cout << (high << 16 | low) << ' ' << tensor->name << '\n';
    }
    return 0;
}
