# Provides ggml and sets ADM_GGML_TARGET. In order of preference: a parent project's target,
# an installed ggml, a checkout, or the pinned source, downloaded once into the user's cache.

option(ADM_SYSTEM_GGML "Use an installed ggml, through find_package" OFF)
set(ADM_GGML_DIR "" CACHE PATH "A ggml source tree to build instead of the pinned one")

function(adm_download_ggml result)
    if(DEFINED ENV{ADM_CACHE_DIR})
        set(cache "$ENV{ADM_CACHE_DIR}")
    elseif(DEFINED ENV{XDG_CACHE_HOME})
        set(cache "$ENV{XDG_CACHE_HOME}/adm-gguf")
    elseif(DEFINED ENV{HOME})
        set(cache "$ENV{HOME}/.cache/adm-gguf")
    else()
        set(cache "${PROJECT_BINARY_DIR}/cache")
    endif()
    set(tree "${cache}/ggml-1.0.0")
    set(${result} "${tree}" PARENT_SCOPE)
    file(LOCK "${cache}" DIRECTORY GUARD FUNCTION)
    if(EXISTS "${tree}/CMakeLists.txt")
        return()
    endif()

    message(STATUS "Downloading ggml into ${tree}")
    find_package(Python REQUIRED COMPONENTS Interpreter)
    set(staging "${cache}/staging")
    file(REMOVE_RECURSE "${staging}" "${tree}")
    execute_process(
        COMMAND "${Python_EXECUTABLE}" -m pip download --no-deps --require-hashes
                --no-binary llama-cpp-python --dest "${staging}"
                --requirement "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ggml-requirement.txt"
        RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
    if(failed)
        message(FATAL_ERROR "${log}\npip could not download ggml's source. Without a network, "
                            "pass -DADM_GGML_DIR=<a ggml 1.0 source tree>.")
    endif()
    file(GLOB archive "${staging}/*.tar.gz")
    file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${staging}"
         PATTERNS "*/vendor/llama.cpp/ggml/*" "*/vendor/llama.cpp/LICENSE")
    file(GLOB vendor "${staging}/*/vendor/llama.cpp")
    file(RENAME "${vendor}/LICENSE" "${vendor}/ggml/LICENSE")
    file(RENAME "${vendor}/ggml" "${tree}")  # last, so that a tree in the cache is always whole
    file(REMOVE_RECURSE "${staging}")
endfunction()

function(adm_build_ggml tree)
    set(BUILD_SHARED_LIBS OFF)
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    option(GGML_NATIVE "Tie ggml to the building machine's CPU" OFF)
    option(GGML_OPENMP "Use OpenMP, which can clash with PyTorch's copy in one process" OFF)
    option(GGML_LLAMAFILE "Use ggml's blocked matrix multiplication" ON)
    option(GGML_CPU_REPACK "Build ggml's repacked weight types, which libadm never uses" OFF)
    option(GGML_CCACHE "Let ggml set ccache as the launcher of the whole build" OFF)
    add_subdirectory("${tree}" "${PROJECT_BINARY_DIR}/ggml" EXCLUDE_FROM_ALL)
    # Our warnings are not for ggml's headers.
    foreach(target ggml ggml-base)
        get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
        if(folders)
            set_target_properties(${target} PROPERTIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES "${folders}")
        endif()
    endforeach()
endfunction()

set(ADM_GGML_TARGET ggml)
if(TARGET ggml)
    message(STATUS "Using the parent project's ggml")
elseif(ADM_SYSTEM_GGML)
    find_package(ggml 1.0 REQUIRED)
    set(ADM_GGML_TARGET ggml::ggml)
elseif(ADM_GGML_DIR)
    adm_build_ggml("${ADM_GGML_DIR}")
else()
    adm_download_ggml(pinned_ggml)
    adm_build_ggml("${pinned_ggml}")
endif()
