# shellcheck shell=bash
# Sourced by the other scripts. Makes .venv and activates it, and defines `build`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [ ! -x .venv/bin/pip ] && ! "${PYTHON:-python3}" -m venv .venv; then
    echo "error: cannot make .venv; install Python 3.10 or later with venv (Debian: python3-venv)" >&2
    exit 1
fi
# shellcheck disable=SC1091
source .venv/bin/activate

if [ ! .venv/installed -nt pyproject.toml ]; then
    echo "Installing the Python packages into .venv" >&2
    # The package finds the library in build/bin, so pip need not compile it a second time.
    SKBUILD_WHEEL_CMAKE=false pip install --quiet --disable-pip-version-check \
        cmake ninja --editable '.[hub,test]'
    touch .venv/installed
fi

# build [CMake options]
build() {
    echo "Building" >&2
    CMAKE_GENERATOR=Ninja cmake -B build --log-level=WARNING "$@"
    cmake --build build --parallel "$(getconf _NPROCESSORS_ONLN)"
}
