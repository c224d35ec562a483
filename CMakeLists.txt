cmake_minimum_required(VERSION 3.21)
project(adm VERSION 0.3.0 LANGUAGES C CXX)

option(ADM_BUILD_RUNNER "Build adm-run, which needs libpng" ${PROJECT_IS_TOP_LEVEL})
option(ADM_BUILD_TESTS "Build the C and C++ tests" OFF)
option(ADM_SANITIZE "Build our code with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(PROJECT_IS_TOP_LEVEL)
    option(BUILD_SHARED_LIBS "Build libadm as a shared library" ON)
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
    endif()
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
    set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# A parent project with no build type would otherwise get kernels that are many times slower.
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")

if(MSVC)
    message(FATAL_ERROR "The kernels need GCC's vector types. On Windows, build with MinGW-w64; a "
                        "program from MSVC can then link libadm.dll.")
elseif(MINGW AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    # GCC cannot align AVX values on Windows's stack, yet moves them as if it had.
    add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wa,-muse-unaligned-vector-move>")
    add_link_options(-static)  # so that no compiler's DLLs are needed
elseif(EMSCRIPTEN)
    # A short download comes first, except in our own loops. Objects that are fit for threads also
    # link into a program without them.
    add_compile_options(-Oz -msimd128 -fwasm-exceptions -pthread)
    set(CMAKE_SYSTEM_PROCESSOR wasm)  # Emscripten says x86
    set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
    set(GGML_LLAMAFILE OFF)
endif()

include(GNUInstallDirs)
include(cmake/ggml.cmake)
if(GGML_CUDA)
    # Hopper has code of its own. The rest take that for 8.0, which the driver compiles for later ones.
    set(ADM_CUDA_ARCHITECTURES "80;90a-real" CACHE STRING "What our CUDA kernels are compiled for")
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # CUDA::cudart, which ggml links too
    set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
    find_package(CUDAToolkit 12 REQUIRED)
    enable_language(CUDA)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(PROJECT_IS_TOP_LEVEL)  # a parent's ggml headers would set these off
    add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
endif()
if(ADM_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1 -DADM_UNROLL=)
    add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/static.cmake)
add_subdirectory(cpp)
include(cmake/install.cmake)
set(ADM_PYTHON_PATH "${PROJECT_SOURCE_DIR}" CACHE INTERNAL "Where adm_add_gguf finds convert/")
include(cmake/adm_add_gguf.cmake)
if(ADM_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests/cpp)
endif()
