#!/usr/bin/env bash
# For a machine with an NVIDIA GPU, little time and no network. It installs nothing; docs/gpus.md
# lists what it needs. A call ends within ten minutes, and names the parts that did not fit.
# GGML_FOLDER is ggml's source, or an installed ggml, which spares most of the build.
# ADM_TEST_DEVICE=cpu rehearses it without a GPU, on a tiny network.
# shellcheck disable=SC2329  # the parts are called by name
set -euo pipefail
parts=(build shared sm80 sanitizers networks tests sampling threads) # the most important first
declare -A budget=([build]=580 [shared]=150 [sm80]=90 [sanitizers]=120 [networks]=240 [tests]=150
    [sampling]=420 [threads]=150) # seconds
usage() {
    echo "usage: scripts/check_cuda.sh GGML_FOLDER LOG_FOLDER [PART...], of: ${parts[*]}" >&2
    exit 2
}
[ $# -ge 2 ] || usage
for part in "${@:3}"; do [ "${budget[${part:-?}]-}" ] || usage; done
[ $# = 2 ] || parts=("${@:3}")
mkdir -p "$2"
device=${ADM_TEST_DEVICE:-cuda} ggml=$(realpath "$1") logs=$(realpath "$2")
build=$(realpath -m "${ADM_CHECK_BUILD:-$(dirname "$0")/../build-$device}")
cd "$(dirname "$0")/.."
export device ggml build ADM_TEST_DEVICE=$device HF_HUB_OFFLINE=1
export PYTHONUNBUFFERED=1 PYTHONWARNINGS=ignore PYTHONPATH=$PWD:$PWD/scripts${PYTHONPATH:+:$PYTHONPATH}
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 # whatever else the machine has installed
export ADM_BIN=$build/today ADM_LIBRARY=$build/today/libadm.so

large=256x256_diffusion_uncond:8 small=ffhq_10m
models=(256x256_diffusion_uncond:1 "$large" "$small:1" 64x64_diffusion:1)
gradients=("$small:1:gradient" 256x256_classifier:1)
[ "$device" = cuda ] || large=tiny:2 small=tiny models=(tiny:1) gradients=(tiny:1:gradient)
check=(python3 scripts/check_device.py --device "$device" --folder "$build/models")

say() { echo "== $SECONDS s: $*" | tee -a "$logs/summary.log"; }

# step NAME COMMAND...: keeps the output as it comes, and stops when its part's time is spent.
step() {
    local status=124
    if [ "$SECONDS" -lt "$deadline" ]; then
        timeout --kill-after 5 $((deadline - SECONDS)) "${@:2}" > >(tee "$logs/$1.log") 2>&1 &
        trap 'kill $!; exit 130' INT TERM # timeout leaves the group that Ctrl-C reaches
        wait $! && status=0 || status=$?
    fi
    case $status in
    0) say "$1 passed" ;;
    124) say "$1 RAN OUT OF TIME" ;;
    *) say "$1 FAILED" ;;
    esac
    [ "$status" = 0 ] || failed=1
}

# variant NAME ARCHITECTURES [SED_SCRIPT]: all share one build of a copy of the source, so that
# after the first, only our CUDA files are compiled again.
variant() {
    local ring=cpp/src/cuda/weight_ring.cuh from=(-DADM_GGML_DIR="$ggml")
    [ -f "$ggml/CMakeLists.txt" ] || from=(-DADM_SYSTEM_GGML=ON -DCMAKE_PREFIX_PATH="$ggml")
    rm -rf "${build:?}/$1"
    mkdir -p "$build/source"
    cp -a CMakeLists.txt cmake cpp tests "$build/source"
    sed "${3-}" "$ring" >"$build/source/$ring"
    if [ "${3-}" ] && [ "$(diff "$ring" "$build/source/$ring" | grep -c '^>')" != "$(wc -l <<<"$3")" ]; then
        echo "$ring has changed; bring the patch in scripts/check_cuda.sh up to date"
        return 1
    fi
    cmake -S "$build/source" -B "$build/cmake" -DGGML_"${device^^}"=ON "${from[@]}" -DADM_BUILD_TESTS=ON \
        -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}" -DADM_CUDA_ARCHITECTURES="$2"
    cmake --build "$build/cmake" --parallel "$(nproc)" --target adm operations-test
    cp -a "$build/cmake/bin" "$build/$1"
}
export -f variant

part_build() {
    # Hopper's barriers once lay behind the weights, where a convolution later stores its sums.
    local old_barriers='s/int bytes = ring_stages \* tile_bytes;/int bytes = ring_stages * tile_bytes + 128;/
        s/ + barriers + / + ring_stages * tile_bytes + /'
    step build-today bash -ec 'variant "$@"' - today "80;90a-real" >/dev/null
    step build-old-barriers bash -ec 'variant "$@"' - old-barriers 90a-real "$old_barriers" >/dev/null
    step build-sm80 bash -ec 'variant "$@"' - sm80 80 >/dev/null
    tail -n 3 "$logs/summary.log"
}

part_shared() {
    step shared-today "${check[@]}" "$large" --shared sound
    if [ "$device" = cuda ] && ! python3 -c 'import torch; exit(torch.cuda.get_device_capability() != (9, 0))'; then
        say "shared-old-barriers SKIPPED: only Hopper has the barriers"
    else
        ADM_LIBRARY=$build/old-barriers/libadm.so step shared-old-barriers "${check[@]}" "$large" \
            --shared "$([ "$device" = cuda ] && echo faulty || echo sound)"
    fi
}

part_sm80() {
    ADM_LIBRARY=$build/sm80/libadm.so step shared-sm80 "${check[@]}" "$large" --shared sound
    step operations-sm80 "$build/sm80/operations-test" "$device" 2
}

# Only our kernels are watched. Errors are logged as they come, so a run that is cut short tells too.
part_sanitizers() {
    local tool jobs=() job
    if ! command -v compute-sanitizer >/dev/null; then
        say "sanitizers SKIPPED: compute-sanitizer is not on PATH"
        return
    fi
    for tool in memcheck racecheck synccheck; do
        (
            step "$tool" compute-sanitizer --tool "$tool" --kernel-name kns=adm --error-exitcode 1 \
                "$ADM_BIN/operations-test" "$device" 2
            exit "$failed"
        ) &
        jobs+=($!)
    done
    trap 'kill "${jobs[@]}"; exit 130' INT TERM
    for job in "${jobs[@]}"; do wait "$job" || failed=1; done
}

part_networks() {
    if python3 -c 'import diffusers; from bench.cases import CIFAR; CIFAR.checkpoint(None)' 2>/dev/null; then
        step trained "${check[@]}" google/ddpm-cifar10-32:2 --peers portable
    else
        say "trained SKIPPED: it needs diffusers, and google/ddpm-cifar10-32 in Hugging Face's cache"
    fi
    step gradients "${check[@]}" "${gradients[@]}" --peers portable eager-fp16
    step passes "${check[@]}" "${models[@]}" --peers portable unfolded eager-fp16
}

part_tests() {
    step operations "$ADM_BIN/operations-test" "$device"
    step tests python3 -m pytest --quiet tests/cpp/{devices/test_devices,networks/test_references,networks/test_programs}.py
}

part_sampling() {
    step sampling-eager "${check[@]}" "${models[@]}" --sampling --peers eager-fp16
    step sampling-compile "${check[@]}" "${models[@]}" --sampling --peers compile-fp16
}

part_threads() {
    local peer=openvino threads
    if ! python3 -c 'import openvino, onnxscript' 2>/dev/null; then
        say "OpenVINO SKIPPED: it needs openvino and onnxscript; PyTorch stands in"
        peer=eager
    fi
    for threads in 16 1 4 8 2; do
        [ "$threads" -gt "$(nproc)" ] || step "threads-$threads" python3 scripts/benchmark.py "$small" \
            --threads "$threads" --rounds 3 --peers "$peer" --folder "$build/models"
    done
}

# Before the long build. A build alone needs none of them, and with CUDAARCHS set, no GPU either.
[ "${parts[*]}" = build ] || python3 -c 'import convert, guided_diffusion, hypothesis, pytest, runtime_bridge, torch'
failed=0
for index in "${!parts[@]}"; do
    part=${parts[index]}
    if [ "$part" != build ] && [ ! -f "$ADM_LIBRARY" ]; then
        say "$ADM_LIBRARY is missing; run the part build, which goes on where it stopped"
        exit 1
    fi
    deadline=$((SECONDS + ${budget[$part]}))
    if [ "$index" -gt 0 ] && [ $deadline -gt 590 ]; then
        say "left for the next call: ${parts[*]:index}"
        break
    fi
    deadline=$((deadline < 590 ? deadline : 590))
    "part_$part"
done
exit $failed
