#!/usr/bin/env bash
# Runs the kernel tests on NEON from an x86 machine. Needs Debian's g++-aarch64-linux-gnu and qemu-user.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
CMAKE_GENERATOR=Ninja cmake -B build-neon --log-level=WARNING -DADM_BUILD_TESTS=ON -DADM_BUILD_RUNNER=OFF -DCMAKE_{C,CXX}_FLAGS_RELEASE=-O1 \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
cmake --build build-neon --parallel "$(nproc)" --target operations-test
qemu-aarch64 -L /usr/aarch64-linux-gnu build-neon/bin/operations-test cpu "${ROUNDS:-4}" # emulation is slow
