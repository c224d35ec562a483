#!/usr/bin/env bash
# Compiles and links the CPU build for Apple silicon from Linux, with Zig, in build-macos. It runs
# nothing. It needs micromamba, for libpng.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
home=$PWD/build-macos
pip install --quiet --disable-pip-version-check ziglang
[ -d "$home/png" ] ||
    micromamba create --quiet --yes --platform osx-arm64 --prefix "$home/png" --channel conda-forge libpng zlib
for tool in cc c++ ar ranlib; do
    target=$([[ $tool == c* ]] && echo "-target aarch64-macos.13.3" || true)
    printf '#!/bin/sh\nexec "%s" -m ziglang %s %s "$@"\n' "$VIRTUAL_ENV/bin/python" $tool "$target" >"$home/$tool"
    chmod +x "$home/$tool"
done

CMAKE_GENERATOR=Ninja cmake -B "$home/build" --log-level=WARNING -DADM_BUILD_TESTS=ON \
    -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 "-DCMAKE_PREFIX_PATH=$home/png" \
    "-DCMAKE_C_COMPILER=$home/cc" "-DCMAKE_CXX_COMPILER=$home/c++" "-DCMAKE_AR=$home/ar" \
    "-DCMAKE_RANLIB=$home/ranlib" -DCMAKE_INSTALL_NAME_TOOL=true
cmake --build "$home/build" --parallel "$(nproc)"
ls "$home/build/bin/libadm.dylib" "$home/build/bin/adm-run"
