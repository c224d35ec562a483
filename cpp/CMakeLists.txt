find_package(Threads REQUIRED)

# Compiles the vector code once more, as adm::<name>::primitives, and adds it to `target`.
function(adm_add_primitives target name lanes panel_vectors integers)
    add_library(adm_${name} OBJECT "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/src/kernels/simd/primitives.cpp")
    target_include_directories(adm_${name} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/src")
    target_compile_definitions(adm_${name} PRIVATE
        ADM_ISA=${name} ADM_LANES=${lanes} ADM_PANEL_VECTORS=${panel_vectors} ADM_INTEGERS=${integers})
    target_compile_options(adm_${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:adm_${name}>)
endfunction()

# The standard headers take longer to compile than our code, so a folder's files share one unit.
# Those of base/ stay apart, since test programs link their own in place of some.
function(adm_compile_by_folder target)
    if(NOT DEFINED CMAKE_UNITY_BUILD)
        set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
    endif()
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
        if(source MATCHES "([a-z]+)/[^/]+$" AND NOT CMAKE_MATCH_1 STREQUAL base)
            set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${CMAKE_MATCH_1})
        endif()
    endforeach()
endfunction()

add_library(adm_core STATIC
    src/base/control_groups.cpp
    src/base/crc32.cpp
    src/base/floats.cpp
    src/base/platform.cpp
    src/base/system.cpp
    src/base/workers.cpp
    src/file/checksums.cpp
    src/file/config.cpp
    src/file/gguf_file.cpp
    src/file/program.cpp
    src/kernels/attention.cpp
    src/kernels/attention_gradient.cpp
    src/kernels/column_scales.cpp
    src/kernels/direct_conv.cpp
    src/kernels/dispatch.cpp
    src/kernels/group_norm.cpp
    src/kernels/norm_gradient.cpp
    src/kernels/packed_weights.cpp
    src/kernels/panels.cpp
    src/kernels/source.cpp
    src/kernels/winograd_conv.cpp
    src/kernels/winograd_plan.cpp
    src/cuda/tiled_weights.cpp
    src/devices/backend.cpp
    src/devices/devices.cpp
    src/weights/filter_layout.cpp
    src/weights/weights.cpp
    src/operations/implementation.cpp
    src/operations/recording.cpp
    src/operations/small.cpp
    src/implementations/cuda.cpp
    src/implementations/deferring.cpp
    src/implementations/folded_norm.cpp
    src/implementations/launch_nodes.cpp
    src/implementations/portable.cpp
    src/implementations/stage_nodes.cpp
    src/implementations/tuned.cpp
    src/networks/graph.cpp
    src/networks/network.cpp
    src/networks/replay.cpp
    src/networks/self_check.cpp
    src/sampling/boxes.cpp
    src/sampling/degradations.cpp
    src/sampling/denoiser.cpp
    src/sampling/filling.cpp
    src/sampling/images.cpp
    src/sampling/inversion.cpp
    src/sampling/measurement.cpp
    src/sampling/noise.cpp
    src/sampling/parameterisation.cpp
    src/sampling/resizing.cpp
    src/sampling/samplers.cpp
    src/sampling/schedule.cpp
    src/sampling/spacing.cpp
    src/sampling/spectrum.cpp
    src/sampling/windows.cpp
    src/api/bytes.cpp
    src/api/ends.cpp
    src/api/inputs.cpp
    src/api/model.cpp
    src/api/options.cpp
    src/api/passes.cpp
    src/api/plan.cpp
    src/api/restorations.cpp
    src/api/run.cpp
    src/api/tasks.cpp)
adm_compile_by_folder(adm_core)
target_include_directories(adm_core PUBLIC src include)
target_link_libraries(adm_core PUBLIC ${ADM_GGML_TARGET} Threads::Threads)
adm_ggml_declares(ggml_dsv4_hc_post ggml_mixes_streams)
if(ggml_mixes_streams)
    set_property(SOURCE src/implementations/folded_norm.cpp PROPERTY COMPILE_DEFINITIONS ADM_GGML_MIXES_STREAMS)
else()
    message(STATUS "This ggml lacks ggml_dsv4_hc_post, so a GPU's large norms take one more pass")
endif()
if(GGML_BACKEND_DL)
    set_property(SOURCE src/devices/devices.cpp PROPERTY COMPILE_DEFINITIONS
                 ADM_GGML_MODULES="${GGML_BACKEND_DIR}")
endif()

if(EMSCRIPTEN)
    adm_add_primitives(adm_core simd128 4 4 1 -O3)
    get_target_property(with_loops adm_core SOURCES)
    list(FILTER with_loops INCLUDE REGEX "^src/(base|kernels|sampling|weights)/")
    set_source_files_properties(${with_loops} PROPERTIES COMPILE_OPTIONS -Os)
    target_precompile_headers(adm_core PRIVATE <algorithm> <filesystem> <functional> <map> <sstream> <thread>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    # Without VNNI, AVX-512 multiplies and adds integers no faster than floats. Nor does NEON.
    adm_add_primitives(adm_core avx512vnni 16 4 1 -mavx512f -mavx512bw -mavx512vnni -mavx2 -mfma -mf16c)
    adm_add_primitives(adm_core avx512 16 4 0 -mavx512f -mavx2 -mfma -mf16c)
    adm_add_primitives(adm_core avxvnni 8 2 1 -mavxvnni -mavx2 -mfma -mf16c)
    adm_add_primitives(adm_core avx2 8 2 1 -mavx2 -mfma -mf16c)
    adm_add_primitives(adm_core generic 4 2 0)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
    adm_add_primitives(adm_core neon 4 4 0)
else()
    adm_add_primitives(adm_core generic 4 2 0)
endif()

# What defines open_gpu. It stands apart from adm_core, so that a test can link an emulation instead.
set(ADM_CUDA_SOURCES attention.cu conv.cu norm.cu resample.cu)
list(TRANSFORM ADM_CUDA_SOURCES PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/src/cuda/")
set(ADM_CUDA_SOURCES "${ADM_CUDA_SOURCES}" PARENT_SCOPE)
if(GGML_CUDA)
    add_library(adm_gpu OBJECT src/cuda/gpu.cu ${ADM_CUDA_SOURCES})
    set_target_properties(adm_gpu PROPERTIES CUDA_ARCHITECTURES "${ADM_CUDA_ARCHITECTURES}" CUDA_STANDARD 20)
    target_compile_options(adm_gpu PRIVATE --expt-relaxed-constexpr)
    target_link_libraries(adm_gpu PUBLIC CUDA::cudart)
else()
    add_library(adm_gpu OBJECT src/cuda/no_gpu.cpp)
endif()
target_include_directories(adm_gpu PRIVATE src)

# Unlike CMake's own default, it is shared under a parent that says nothing. Python needs it so.
if(EMSCRIPTEN OR (DEFINED BUILD_SHARED_LIBS AND NOT BUILD_SHARED_LIBS AND NOT SKBUILD))
    add_library(adm STATIC src/api/adm.cpp)
    adm_merge_into(adm adm_core adm_gpu)
else()
    add_library(adm SHARED src/api/adm.cpp)
    target_link_libraries(adm PRIVATE adm_core adm_gpu)
    if(NOT APPLE AND NOT WIN32)  # hidden visibility alone would still export the standard library's templates
        target_link_options(adm PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
        # A ggml that the host shares keeps our logger, so our code must outlast dlclose.
        target_link_options(adm PRIVATE "LINKER:-z,nodelete")
    endif()
endif()
add_library(adm::adm ALIAS adm)
target_include_directories(adm PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(adm PRIVATE ADM_VERSION="${PROJECT_VERSION}")

if(EMSCRIPTEN)
    add_subdirectory(web)
elseif(ADM_BUILD_RUNNER)
    find_package(PNG)
    if(PNG_FOUND)
        add_executable(adm-run
            run/arguments.cpp run/guard.cpp run/job.cpp run/main.cpp run/orientation.cpp
            run/output.cpp run/picture.cpp run/terminal.cpp src/base/platform.cpp)
        adm_compile_by_folder(adm-run)
        target_include_directories(adm-run PRIVATE src)
        target_link_libraries(adm-run PRIVATE adm PNG::PNG Threads::Threads)
    else()
        message(WARNING "adm-run is left out, because libpng was not found. Install it (Debian: "
                        "libpng-dev) and configure again. libadm and Python do not need it.")
    endif()
endif()
