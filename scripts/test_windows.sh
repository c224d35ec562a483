#!/usr/bin/env bash
# Cross-compiles for Windows in build-windows, and runs the tests under Wine: those in C and C++, and
# those of tests/platforms from a wheel. It needs Debian and micromamba. Arguments go to pytest.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
if ! type x86_64-w64-mingw32-g++-posix wine &>/dev/null; then
    $([ "$(id -u)" = 0 ] || echo sudo) apt-get install -qq --yes --no-install-recommends \
        g++-mingw-w64-x86-64-posix wine wine64 >/dev/null
fi

home=$PWD/build-windows
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winedbg.exe=" LC_ALL=C.UTF-8
export WINEPATH="$home/python;$home/python/Library/bin;$home/build/bin"
if [ ! -d "$WINEPREFIX" ]; then
    micromamba create --quiet --yes --platform win-64 --prefix "$home/python" --channel conda-forge \
        python=3.12 libpng zlib
    rm "$home/python/DLLs/_wmi.pyd" # it needs more than Wine 8 has, and Python can do without
    wine winecfg -v win10 &>/dev/null
    wineserver --wait
fi
# Started by a test, Wine's services would keep that test's output open.
wineserver --persistent && wine wineboot &>/dev/null
trap 'wineserver --kill' EXIT

libraries=$home/python/Library
options=(
    -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_CROSSCOMPILING_EMULATOR=wine
    -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc-posix -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix
    "-DPNG_LIBRARY=$libraries/lib/libpng16.lib" "-DPNG_PNG_INCLUDE_DIR=$libraries/include"
    "-DZLIB_LIBRARY=$libraries/lib/zlib.lib" "-DZLIB_INCLUDE_DIR=$libraries/include"
    -DADM_BUILD_TESTS=ON
)
# One build serves the wheel and the tests.
rm -f "$home"/*.whl
CMAKE_GENERATOR=Ninja CMAKE_ARGS="${options[*]}" pip wheel --quiet \
    --disable-pip-version-check --no-deps --wheel-dir "$home" -C "build-dir=$home/build" \
    -C cmake.define.ADM_BUILD_RUNNER=ON .
ctest --test-dir "$home/build" --parallel "$(nproc)" --output-on-failure

pip install --quiet --disable-pip-version-check wheel
wheel=$home/$(python -m wheel tags --remove --platform-tag win_amd64 "$home"/*.whl)
pip install --quiet --disable-pip-version-check --platform win_amd64 --python-version 3.12 \
    --only-binary :all: --upgrade --target "$home/python/Lib/site-packages" "${wheel}[test]" colorama
# Away from the checkout, whose packages would hide the wheel's.
rm -rf "$home/checkout" && mkdir "$home/checkout" && cp -r tests models pyproject.toml "$home/checkout"
cd "$home/checkout"
ADM_BIN=$home/build/bin wine python -m pytest --quiet "${@:-tests/platforms}" </dev/null 2>&1 | cat
