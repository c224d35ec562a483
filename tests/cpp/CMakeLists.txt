add_executable(operations-test operations_test.cpp)
target_link_libraries(operations-test PRIVATE adm_core adm_gpu)
# AVX-512's vector width and blocking in plain C++, so that any CPU can test them. Optimising
# and unrolling such vectors fully would take minutes.
adm_add_primitives(operations-test wide 16 4 1 -Wno-psabi -O1 -DADM_UNROLL=)
add_test(NAME operations COMMAND operations-test)

add_executable(integers-test integers_test.cpp $<TARGET_OBJECTS:adm_wide>)
target_link_libraries(integers-test PRIVATE adm_core)
add_test(NAME integers COMMAND integers-test)

add_executable(api-test api_test.c)
find_package(Threads REQUIRED)
target_link_libraries(api-test PRIVATE adm Threads::Threads)
add_test(NAME api COMMAND api-test "${PROJECT_SOURCE_DIR}/tests/data/format_3/tiny.gguf")

add_executable(released-test released_test.c)
target_link_libraries(released-test PRIVATE adm)
add_test(NAME released COMMAND released-test "${PROJECT_SOURCE_DIR}/tests/data/format_3/tiny.gguf")

add_executable(workers-test workers_test.cpp)
target_link_libraries(workers-test PRIVATE adm_core)
add_test(NAME workers COMMAND workers-test)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_executable(control-groups-test control_groups_test.cpp)
    target_link_libraries(control-groups-test PRIVATE adm_core)
    add_test(NAME control-groups COMMAND control-groups-test)

    # The CUDA kernels on an emulated GPU, as the CPU's "cuda" kernels. The library shows all its
    # symbols, so that tests/cpp/emulated can preload a faulty kernel in place of one of them.
    set_source_files_properties(${ADM_CUDA_SOURCES} PROPERTIES LANGUAGE CXX
        COMPILE_OPTIONS "-fsanitize=alignment;-fsanitize-undefined-trap-on-error")  # as a GPU does
    add_library(emulated_gpu SHARED
        emulated/buffers.cpp emulated/gpu.cpp emulated/guarded.cpp emulated/hopper.cpp
        emulated/instructions.cpp emulated/scheduler.cpp ${ADM_CUDA_SOURCES})
    set_target_properties(emulated_gpu PROPERTIES CXX_VISIBILITY_PRESET default)
    target_include_directories(emulated_gpu BEFORE PRIVATE emulated)
    target_compile_options(emulated_gpu PRIVATE
        -fno-strict-aliasing -fno-plt -fno-semantic-interposition -Wno-unknown-pragmas)
    if(ADM_X86_BASELINE AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
        target_compile_options(emulated_gpu PRIVATE -mavx2 -mbmi2 -mfma -mf16c)
    endif()
    target_link_libraries(emulated_gpu PRIVATE adm_core)
    add_library(adm-emulated SHARED ../../cpp/src/api/adm.cpp)
    target_compile_definitions(adm-emulated PRIVATE ADM_VERSION="")
    add_executable(traffic traffic.cpp)
    add_executable(emulated-operations-test operations_test.cpp $<TARGET_OBJECTS:adm_wide>)
    foreach(target adm-emulated traffic emulated-operations-test)
        target_link_libraries(${target} PRIVATE adm_core emulated_gpu)
    endforeach()
    foreach(gpu sm_80 sm_90a)
        add_test(NAME emulated-${gpu} COMMAND emulated-operations-test emulated 2)
        set_tests_properties(emulated-${gpu} PROPERTIES ENVIRONMENT ADM_EMULATED_GPU=${gpu})
    endforeach()
endif()

option(ADM_BUILD_FUZZERS "Build the libFuzzer targets, which need Clang" OFF)
if(ADM_BUILD_FUZZERS)
    foreach(name loader arguments)
        add_executable(fuzz-${name} ../fuzz/fuzz_${name}.cpp ../../cpp/src/api/adm.cpp)
        target_compile_definitions(fuzz-${name} PRIVATE ADM_VERSION="")
        target_link_libraries(fuzz-${name} PRIVATE adm_core adm_gpu)
        target_compile_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
        target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    endforeach()
    target_compile_options(adm_core PRIVATE -fsanitize=fuzzer-no-link)
    target_compile_options(ggml-base PRIVATE -fsanitize=fuzzer-no-link)
endif()

add_executable(gguf-dump gguf_dump.cpp)
target_link_libraries(gguf-dump PRIVATE ${ADM_GGML_TARGET})

# These bring a GPU or threads of their own.
add_library(adm_api OBJECT ../../cpp/src/api/adm.cpp)
target_compile_definitions(adm_api PRIVATE ADM_VERSION="")
target_link_libraries(adm_api PUBLIC adm_core)
add_executable(host-time host_time.cpp)
target_link_libraries(host-time PRIVATE adm_api)
add_executable(simulated-cores simulated_cores.cpp)
target_link_libraries(simulated-cores PRIVATE adm_api adm_gpu)
add_executable(self-check-test self_check_test.cpp)
target_link_libraries(self-check-test PRIVATE adm_api)
add_test(NAME self-check COMMAND self-check-test "${PROJECT_SOURCE_DIR}/tests/data/format_3/tiny.gguf")
