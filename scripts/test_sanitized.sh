#!/usr/bin/env bash
# The kernel and C API tests under AddressSanitizer and UndefinedBehaviorSanitizer, and our threads
# under ThreadSanitizer.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
CMAKE_GENERATOR=Ninja cmake -B build-sanitized --log-level=WARNING -DADM_BUILD_TESTS=ON -DADM_SANITIZE=ON \
    -DCMAKE_{C,CXX}_FLAGS_RELEASE=-O1
cmake --build build-sanitized --parallel "$(getconf _NPROCESSORS_ONLN)" \
    --target operations-test integers-test api-test released-test control-groups-test
ctest --test-dir build-sanitized --exclude-regex 'operations|emulated|workers|self-check' --output-on-failure
build-sanitized/bin/operations-test cpu "${ROUNDS:-3}" # the sanitizers make each round slow

"${CXX:-c++}" -std=c++20 -O1 -g -fsanitize=thread -Icpp/src cpp/src/base/workers.cpp \
    tests/cpp/workers_test.cpp -o build-sanitized/workers-test
# Older ThreadSanitizers cannot cope with the wider address randomisation of newer kernels.
if setarch -R true 2>/dev/null; then setarch -R build-sanitized/workers-test; else build-sanitized/workers-test; fi
