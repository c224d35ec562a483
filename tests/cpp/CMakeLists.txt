add_executable(operations-test operations_test.cpp)
target_link_libraries(operations-test PRIVATE adm_core)
# AVX-512's vector width and blocking in plain C++, so that any CPU can test them.
adm_add_primitives(operations-test wide 16 4 1 -Wno-psabi)
add_test(NAME operations COMMAND operations-test)

add_executable(integers-test integers_test.cpp $<TARGET_OBJECTS:adm_wide>)
target_link_libraries(integers-test PRIVATE adm_core)
add_test(NAME integers COMMAND integers-test)

add_executable(api-test api_test.c)
find_package(Threads REQUIRED)
target_link_libraries(api-test PRIVATE adm Threads::Threads)
add_test(NAME api COMMAND api-test "${PROJECT_SOURCE_DIR}/tests/data/format_1/tiny.gguf")

add_executable(released-test released_test.c)
target_link_libraries(released-test PRIVATE adm)
add_test(NAME released COMMAND released-test "${PROJECT_SOURCE_DIR}/tests/data/format_1/tiny.gguf")

add_executable(workers-test workers_test.cpp)
target_link_libraries(workers-test PRIVATE adm_core)
add_test(NAME workers COMMAND workers-test)

add_executable(control-groups-test control_groups_test.cpp)
target_link_libraries(control-groups-test PRIVATE adm_core)
add_test(NAME control-groups COMMAND control-groups-test)

option(ADM_BUILD_FUZZERS "Build the libFuzzer targets, which need Clang" OFF)
if(ADM_BUILD_FUZZERS)
    foreach(name loader arguments)
        add_executable(fuzz-${name} ../fuzz/fuzz_${name}.cpp ../../cpp/src/api/adm.cpp)
        target_compile_definitions(fuzz-${name} PRIVATE ADM_VERSION="")
        target_link_libraries(fuzz-${name} PRIVATE adm_core)
        target_compile_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
        target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    endforeach()
    target_compile_options(adm_core PRIVATE -fsanitize=fuzzer-no-link)
    target_compile_options(ggml-base PRIVATE -fsanitize=fuzzer-no-link)
endif()

add_executable(gguf-dump gguf_dump.cpp)
target_link_libraries(gguf-dump PRIVATE ${ADM_GGML_TARGET})
