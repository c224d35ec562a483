#!/usr/bin/env bash
# On a machine with an NVIDIA GPU, and with no network: builds for CUDA, runs the device tests, and
# compares full-size networks with PyTorch's. It installs nothing; docs/gpus.md lists what it needs.
# GGML_FOLDER is ggml's source, or an installed ggml, which spares most of the build.
# ADM_TEST_DEVICE=cpu rehearses it without a GPU.
set -euo pipefail
if [ $# -lt 2 ]; then
    echo "usage: scripts/check_cuda.sh GGML_FOLDER LOG_FOLDER [arguments of check_device.py]" >&2
    exit 2
fi
mkdir -p "$2"
ggml=$(realpath "$1") logs=$(realpath "$2")
shift 2
cd "$(dirname "$0")/.."
export ADM_TEST_DEVICE=${ADM_TEST_DEVICE:-cuda} PYTHONUNBUFFERED=1 PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 # whatever else the machine has installed
build=$PWD/build-$ADM_TEST_DEVICE
export ADM_BIN=$build/bin ADM_LIBRARY=$build/bin/libadm.so
python3 -c 'import gguf, guided_diffusion, hypothesis, ml_dtypes, PIL, pytest, torch, tqdm, yaml' # before the long build

# step NAME COMMAND...: keeps the output as it comes.
step() {
    echo "== $SECONDS s: $1"
    "${@:2}" 2>&1 | tee "$logs/$1.log"
}
compile() {
    local from=(-DADM_GGML_DIR="$ggml")
    [ -f "$ggml/CMakeLists.txt" ] || from=(-DADM_SYSTEM_GGML=ON -DCMAKE_PREFIX_PATH="$ggml")
    cmake -B "$build" -DGGML_"${ADM_TEST_DEVICE^^}"=ON "${from[@]}" -DADM_BUILD_TESTS=ON \
        -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}" &&
        cmake --build "$build" --parallel "$(nproc)" --target adm operations-test
}
step build compile | tail -n 5

failed=0
step operations "$ADM_BIN/operations-test" "$ADM_TEST_DEVICE" &
step tests python3 -m pytest --quiet tests/runner/test_{devices,references,any_design}.py || failed=1
wait $! || failed=1
step networks python3 scripts/check_device.py --device "$ADM_TEST_DEVICE" "$@" || failed=1
echo "== $SECONDS s: $([ $failed = 0 ] && echo passed || echo FAILED)"
exit $failed
