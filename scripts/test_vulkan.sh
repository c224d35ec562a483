#!/usr/bin/env bash
# Builds the Vulkan back end in build-vulkan, and runs the device tests on the first Vulkan device.
# That may be Mesa's software driver; docs/gpus.md lists the packages.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
CMAKE_GENERATOR=Ninja cmake -B build-vulkan --log-level=WARNING -DGGML_VULKAN=ON -DADM_BUILD_TESTS=ON \
    ${VULKAN_INCLUDE_DIR:+"-DVulkan_INCLUDE_DIR=$VULKAN_INCLUDE_DIR"} "$@"
cmake --build build-vulkan --parallel "$(getconf _NPROCESSORS_ONLN)" \
    --target adm operations-test

export GGML_VK_VISIBLE_DEVICES=${GGML_VK_VISIBLE_DEVICES:-0} # ggml passes over a software device
export ADM_BIN=$PWD/build-vulkan/bin ADM_LIBRARY=$PWD/build-vulkan/bin/libadm.so
"$ADM_BIN/operations-test" vulkan "${ROUNDS:-1}" # a software device takes a minute for each
ADM_TEST_DEVICE=vulkan pytest --quiet tests/cpp/devices/test_devices.py tests/cpp/networks/test_references.py \
    -k "test_devices or (test_one_pass and f16 and (digits16_diffusion or digits16_classifier))"
