#!/usr/bin/env bash
# The kernel and C API tests under AddressSanitizer and UndefinedBehaviorSanitizer.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
CMAKE_GENERATOR=Ninja cmake -B build-sanitized --log-level=WARNING -DADM_BUILD_TESTS=ON -DADM_SANITIZE=ON \
    -DCMAKE_{C,CXX}_FLAGS_RELEASE=-O1
cmake --build build-sanitized --parallel "$(getconf _NPROCESSORS_ONLN)" \
    --target operations-test api-test control-groups-test
ctest --test-dir build-sanitized --exclude-regex emulated --output-on-failure --parallel 2
