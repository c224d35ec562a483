# adm_add_gguf(<name> SOURCE <checkpoint, folder or hf:name> [TYPE <type>] [CONFIG <file>...]
#              [FLAGS <word>...] [REFERENCE <file.npz>])
#
# Adds the target <name>, which converts the source to <name>.gguf in the current binary folder when
# an input has changed, and sets <name>_FILE to that path. With REFERENCE it adds the test
# <name>.verify. The Python interpreter needs adm-gguf's dependencies.
function(adm_add_gguf name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE;TYPE;REFERENCE" "CONFIG;FLAGS")
    if(NOT arg_SOURCE OR arg_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "adm_add_gguf(${name}) needs SOURCE, and takes only TYPE, CONFIG, FLAGS "
                            "and REFERENCE besides")
    endif()
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
    set(run "${Python_EXECUTABLE}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run_module.py" "${ADM_PYTHON_PATH}")
    set(output "${CMAKE_CURRENT_BINARY_DIR}/${name}.gguf")

    # The inputs that are known now, which another rule may make. The depfile adds the rest.
    set(inputs "")
    if(NOT arg_SOURCE MATCHES "^hf:")
        cmake_path(ABSOLUTE_PATH arg_SOURCE NORMALIZE)
        set(inputs "${arg_SOURCE}")
        if(IS_DIRECTORY "${arg_SOURCE}")
            file(GLOB_RECURSE inputs CONFIGURE_DEPENDS "${arg_SOURCE}/*")
        endif()
    endif()
    foreach(config IN LISTS arg_CONFIG)
        cmake_path(ABSOLUTE_PATH config NORMALIZE)
        list(APPEND inputs "${config}")
        list(APPEND arg_FLAGS --config "${config}")
    endforeach()
    if(arg_TYPE)
        list(APPEND arg_FLAGS --type ${arg_TYPE})
    endif()
    file(GLOB_RECURSE converter "${ADM_PYTHON_PATH}/convert/*.py")

    add_custom_command(OUTPUT "${output}"
        COMMAND ${run} convert "${arg_SOURCE}" "${output}" --depfile "${output}.d" ${arg_FLAGS}
        DEPENDS ${inputs} ${converter}
        DEPFILE "${output}.d"
        COMMENT "Converting ${name}.gguf" VERBATIM)
    add_custom_target(${name} ALL DEPENDS "${output}")
    set(${name}_FILE "${output}" PARENT_SCOPE)

    if(arg_REFERENCE)
        cmake_path(ABSOLUTE_PATH arg_REFERENCE NORMALIZE)
        set(library adm::adm)
        get_target_property(type adm::adm TYPE)
        if(type STREQUAL STATIC_LIBRARY)  # Python cannot load that. One function pulls in the others.
            set(library ${name}_libadm)
            set(source "${CMAKE_CURRENT_BINARY_DIR}/${library}.c")
            if(NOT CMAKE_C_COMPILER_LOADED)
                string(APPEND source pp)
            endif()
            file(CONFIGURE OUTPUT "${source}" CONTENT "#include <adm.h>\nconst char* (*used)(void) = adm_version;\n")
            add_library(${library} MODULE "${source}")
            target_link_libraries(${library} PRIVATE adm::adm)
        endif()
        add_test(NAME ${name}.verify
            COMMAND "${CMAKE_COMMAND}" -E env "ADM_LIBRARY=$<TARGET_FILE:${library}>"
                    ${run} runtime_bridge verify "${output}" "${arg_REFERENCE}")
    endif()
endfunction()
