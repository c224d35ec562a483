#!/usr/bin/env bash
# Tests the ES module in Node, and the example page in headless Chromium, beside the native library.
# Arguments go to pytest. Screenshots go to build-web/screenshots.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

if ! command -v chromium >/dev/null; then
    if ! command -v apt-get >/dev/null; then
        echo "error: put Chromium on the PATH, as chromium" >&2
        exit 1
    fi
    echo "Installing Chromium" >&2
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core >/dev/null
fi
pip install --quiet --disable-pip-version-check playwright
scripts/build_web.sh
PATH=$PATH:$PWD/build-emscripten/bin # for its Node, where there is no other
npm install --silent --prefix build-web/tools typescript@5
CMAKE_GENERATOR=Ninja cmake -B build --log-level=WARNING
cmake --build build --parallel "$(getconf _NPROCESSORS_ONLN)" --target adm
pytest --quiet -m web tests/web "$@"
