#!/usr/bin/env bash
# Adds to .venv what we are compared with, for tests/peers. With --benchmark, the other engines too.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
pip install torch==2.13.0 diffusers
pip install --no-deps guided-diffusion-sdk==1.0.0 # OpenAI's networks, unchanged
if [ "${1:-}" = --benchmark ]; then
    pip install onnxruntime onnxscript openvino
fi
