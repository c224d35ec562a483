#!/usr/bin/env bash
# Builds the ES module in build-web/package. It takes the Emscripten on the PATH, or else installs
# conda-forge's in build-emscripten.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

if ! command -v emcmake >/dev/null; then
    if [ ! -e build-emscripten/installed ]; then
        if ! command -v micromamba >/dev/null; then
            echo "error: put Emscripten 4 on the PATH, or micromamba, which then installs it" >&2
            exit 1
        fi
        echo "Installing Emscripten into build-emscripten" >&2
        micromamba create --quiet --yes --prefix "$PWD/build-emscripten" --channel conda-forge emscripten=4.0.9
        touch build-emscripten/installed
    fi
    PATH=$PATH:$PWD/build-emscripten/bin
fi

echo "Building for the web" >&2
CMAKE_GENERATOR=Ninja emcmake cmake -B build-web --log-level=WARNING "$@"
cmake --build build-web --parallel "$(getconf _NPROCESSORS_ONLN)"
