include("${CMAKE_CURRENT_LIST_DIR}/adm-targets.cmake")
set(ADM_PYTHON_PATH "${CMAKE_CURRENT_LIST_DIR}/python" CACHE INTERNAL "Where adm_add_gguf finds convert/")
include("${CMAKE_CURRENT_LIST_DIR}/adm_add_gguf.cmake")
