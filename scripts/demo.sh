#!/usr/bin/env bash
# From a fresh clone to a picture. With --offline it uses the digits model in models/.
if [ $# -gt 1 ] || [ "${1:---offline}" != --offline ]; then
    echo "usage: scripts/demo.sh [--offline]" >&2
    exit 2
fi
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
build
mkdir -p out

if [ $# = 1 ]; then
    set -x
    adm convert models/digits16_diffusion.pt out/digits.gguf --config models/digits16_diffusion.flags
    adm sample out/digits.gguf -o out/digits.png --num-samples 36 --zoom 4
else
    set -x
    adm convert hf:google/ddpm-cifar10-32 out/cifar10.gguf
    adm tune out/cifar10.gguf out/cifar10-tuned.gguf
    adm sample out/cifar10-tuned.gguf -o out/cifar10.png --num-samples 16 --zoom 4
fi
