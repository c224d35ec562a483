#!/usr/bin/env bash
# Installs the committed tree as a wheel, as a source archive and from git, each into a new
# environment outside the checkout, and converts and samples there. Needs qemu-user on x86-64.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH ADM_LIBRARY
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

try() {
    echo "== $1"
    "${PYTHON:-python3}" -m venv --clear environment
    environment/bin/pip install "$1"
    environment/bin/adm convert "$checkout/models/digits16_diffusion.pt" digits.gguf --quiet \
        --config "$checkout/models/digits16_diffusion.flags"
    environment/bin/adm verify digits.gguf "$checkout/tests/data/trained/digits16_diffusion.npz"
    environment/bin/adm sample digits.gguf -o digits.png
    environment/bin/adm-convert digits.gguf small.gguf --type q4_0 --quiet
    environment/bin/adm info small.gguf | grep q4_0
    environment/bin/adm --version
}

git clone --quiet "$checkout" clone
"${PYTHON:-python3}" -m venv tools
tools/bin/pip install build
SOURCE_DATE_EPOCH=1700000000 tools/bin/python -m build --outdir dist clone >build.log # from the archive
tools/bin/python -m zipfile --list dist/*.whl | grep -E 'ggml/LICENSE|py.typed|libadm'

try dist/*.whl
if [ "$(uname -m)" = x86_64 ]; then
    echo "== on the first CPU with AVX2"
    on() { qemu-x86_64 -cpu "$1" environment/bin/python -m runtime_bridge sample digits.gguf -o old.png --steps 2 "${@:2}" 2>&1; }
    on Haswell | grep avx2
    on Haswell --kernels portable | grep portable
fi
try dist/*.tar.gz
try "git+file://$checkout"
