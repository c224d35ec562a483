# The npm package, in the build's folder `package`. Shared memory is a property of a whole
# WebAssembly program, so the same objects are linked with threads and without.
set(package "${PROJECT_BINARY_DIR}/package")

add_library(adm_binding OBJECT binding.cpp)
target_link_libraries(adm_binding PUBLIC adm)

foreach(program single threaded)
    add_executable(${program})
    target_link_libraries(${program} PRIVATE adm_binding embind)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${package}" SUFFIX .js)
    # The objects are optimised already. Above -O1 the link only shrinks them, and fails with the
    # Binaryen that conda-forge pairs with Emscripten.
    target_link_options(${program} PRIVATE -O1 -fwasm-exceptions -sEXPORT_ES6 -sMODULARIZE
        -sENVIRONMENT=worker,node -sDYNAMIC_EXECUTION=0 -sAUTO_NATIVE_LIBRARIES=0
        -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=1MB
        -sFILESYSTEM=0 -sINCOMING_MODULE_JS_API=[] LINKER:--compress-relocations)
endforeach()
# A thread can start only on a worker that is waiting already, since we never yield to the browser.
target_link_options(threaded PRIVATE -pthread -Wno-pthreads-mem-growth
    -sPTHREAD_POOL_SIZE=Module.helpers -sPTHREAD_POOL_SIZE_STRICT=2)

configure_file(package.json.in "${package}/package.json")
foreach(file index.js index.d.ts worker.js "${PROJECT_SOURCE_DIR}/LICENSE")
    configure_file("${file}" "${package}" COPYONLY)
endforeach()
if(EXISTS "${ggml_SOURCE_DIR}/LICENSE")
    configure_file("${ggml_SOURCE_DIR}/LICENSE" "${package}/LICENSE.ggml" COPYONLY)
endif()
