#!/usr/bin/env bash
# Checks our CUDA kernels without a GPU: nvcc compiles them, and an emulator runs whole networks on
# them and must catch planted faults. It needs Linux, and downloads google/ddpm-cifar10-32.
# --quick leaves out most faults, most networks on sm_80, and the operations that ctest does not run.
# ADM_EMULATED_SEED chooses other orders of warps, blocks and copies.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
case "$*" in
"") tests="not slow" ;;
--quick) tests="not thorough" ;;
*) echo "usage: scripts/test_cuda_emulated.sh [--quick]" >&2 && exit 2 ;;
esac
cores=$(getconf _NPROCESSORS_ONLN)
step() { echo "== $SECONDS s: $1"; }

step "nvcc, for sm_80, sm_86 and sm_90a"
if ! command -v nvcc >/dev/null; then # apart from .venv, where PyTorch may want another version
    PATH=$PWD/build-nvcc/nvidia/cu13/bin:$PATH
    command -v nvcc >/dev/null || pip install --quiet --disable-pip-version-check \
        --target build-nvcc 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.2'
fi
printf '%s\n' cpp/src/cuda/*.cu | xargs -n 1 -P "$cores" \
    nvcc -std=c++20 --expt-relaxed-constexpr -Werror all-warnings -Icpp/src -o /dev/null -c \
    -gencode 'arch=compute_80,code=[sm_80,sm_86]' -gencode arch=compute_90a,code=sm_90a

step "the emulator"
CMAKE_GENERATOR=Ninja cmake -B build --log-level=WARNING -DADM_BUILD_TESTS=ON
cmake --build build --parallel "$cores" --target adm-emulated emulated-operations-test
export ADM_BIN=$PWD/build/bin ADM_LIBRARY=$PWD/build/bin/libadm-emulated.so

if [ $# = 0 ]; then
    step "operations"
    printf '%s\n' sm_80 sm_90a | xargs -P "$cores" -I NAME \
        env ADM_EMULATED_GPU=NAME "$ADM_BIN/emulated-operations-test" emulated
fi

step "networks, and planted faults"
pytest --quiet --numprocesses auto --maxprocesses 4 -m "$tests" tests/cpp/emulated
step "done"
