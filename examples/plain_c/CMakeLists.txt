cmake_minimum_required(VERSION 3.21)
project(draw_digit C)
enable_testing()

set(checkout "${CMAKE_CURRENT_SOURCE_DIR}/../..")

# An installed libadm if there is one, and otherwise its source.
find_package(adm 0.3 QUIET)
if(NOT adm_FOUND)
    add_subdirectory("${checkout}" adm)
endif()

adm_add_gguf(digits
    SOURCE "${checkout}/models/digits16_diffusion.pt"
    TYPE q8_0
    FLAGS --image_size 16 --num_head_channels 32 --use_new_attention_order False --noise_schedule cosine
    REFERENCE "${checkout}/models/digits16_diffusion.npz")

add_executable(draw-digit main.c)
target_link_libraries(draw-digit PRIVATE adm::adm)
add_test(NAME draw COMMAND draw-digit "${digits_FILE}")
set_tests_properties(draw PROPERTIES PASS_REGULAR_EXPRESSION "  ##+  ")
