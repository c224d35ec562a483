#!/usr/bin/env bash
# On a machine with an NVIDIA GPU, and with no network: builds for CUDA, checks the published
# architectures, and benchmarks beside PyTorch in fp16. It installs nothing; docs/gpus.md lists what
# the machine's Python needs.
set -euo pipefail
if [ $# != 2 ]; then
    echo "usage: scripts/check_cuda.sh GGML_SOURCE_FOLDER REFERENCE_FOLDER" >&2
    exit 2
fi
ggml=$(realpath "$1")
reference=$(realpath "$2")
cd "$(dirname "$0")/.."
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} ADM_LIBRARY=$PWD/build-cuda/bin/libadm.so
python3 -c 'import gguf, guided_diffusion, PIL, torch, tqdm, yaml' # before the long build

cmake -B build-cuda -DGGML_CUDA=ON -DADM_GGML_DIR="$ggml" -DADM_BUILD_TESTS=ON \
    -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}"
cmake --build build-cuda --parallel "$(nproc)" --target adm operations-test
python3 -m runtime_bridge --list-devices

failed=0
build-cuda/bin/operations-test cuda || failed=1
python3 "$reference/check.py" --device cuda --type f16 "$reference"/published/*.json || failed=1
for batch in 1 8; do
    python3 scripts/benchmark.py --device cuda --batch $batch --folder build-cuda/models \
        64x64_diffusion 256x256_diffusion_uncond || failed=1
done
exit $failed
