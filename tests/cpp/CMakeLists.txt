add_executable(operations-test operations_test.cpp)
target_link_libraries(operations-test PRIVATE adm_core)
# AVX-512's vector width and blocking in plain C++, so that any CPU can test them.
adm_add_primitives(operations-test wide 16 4 -Wno-psabi)
add_test(NAME operations COMMAND operations-test)

add_executable(api-test api_test.c)
target_link_libraries(api-test PRIVATE adm)
add_test(NAME api COMMAND api-test "${PROJECT_SOURCE_DIR}/tests/data/format_1/tiny.gguf")

add_executable(gguf-dump gguf_dump.cpp)
target_link_libraries(gguf-dump PRIVATE ${ADM_GGML_TARGET})
