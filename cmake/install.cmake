# What `cmake --install` and a wheel get.

set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
get_target_property(ggml_type ${ADM_GGML_TARGET} TYPE)
if(NOT ggml_type STREQUAL STATIC_LIBRARY)  # it is installed beside libadm, or stays where it is
    set_property(TARGET adm APPEND PROPERTY INSTALL_RPATH "${origin}")
    set_property(TARGET adm PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
endif()

if(SKBUILD)
    install(TARGETS adm LIBRARY DESTINATION runtime_bridge RUNTIME DESTINATION runtime_bridge
            ARCHIVE EXCLUDE_FROM_ALL)
    return()
endif()

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/adm")
write_basic_package_version_file("${PROJECT_BINARY_DIR}/adm-config-version.cmake"
                                 COMPATIBILITY SameMajorVersion)
install(TARGETS adm EXPORT adm-targets)
install(EXPORT adm-targets NAMESPACE adm:: DESTINATION "${package_folder}")
install(FILES cpp/include/adm.h TYPE INCLUDE)
install(FILES cmake/adm-config.cmake cmake/adm_add_gguf.cmake cmake/run_module.py
              "${PROJECT_BINARY_DIR}/adm-config-version.cmake" DESTINATION "${package_folder}")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/licenses/adm")

# For pkg-config. It finds the prefix from its own place, since `--prefix` may come later.
file(RELATIVE_PATH to_headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/adm.pc" CONTENT "\
libdir=\${pcfiledir}/..
includedir=\${libdir}/${to_headers}

Name: adm
Description: Samples and restores pictures with diffusion models in GGUF files
Version: ${PROJECT_VERSION}
Cflags: -I\${includedir}
Libs: -L\${libdir} -ladm $<JOIN:$<TARGET_PROPERTY:adm,ADM_LINKER_WORDS>, >
")
install(FILES "${PROJECT_BINARY_DIR}/adm.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

# So that adm_add_gguf runs the converter of the same release as the library.
install(DIRECTORY convert runtime_bridge DESTINATION "${package_folder}/python"
        FILES_MATCHING PATTERN "*.py" PATTERN "__pycache__" EXCLUDE)

if(TARGET adm-run)
    set_target_properties(adm-run PROPERTIES INSTALL_RPATH "${origin}/../${CMAKE_INSTALL_LIBDIR}")
    install(TARGETS adm-run)
endif()
