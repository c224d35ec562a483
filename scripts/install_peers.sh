#!/usr/bin/env bash
# Adds to .venv what we are compared with, for tests/peers. With --benchmark, the other engines too.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
pip install torch==2.13.0 torchvision==0.28.0 diffusers deepinv==0.5.0 scikit-image
# deepinv imports torchvision, whose compiled operators need CUDA. It uses none of them, and only
# these lines make the import fail beside PyTorch's CPU build.
sed -i.bak '/^@torch.library.register_fake("torchvision::/d' \
    "$VIRTUAL_ENV"/lib/python*/site-packages/torchvision/_meta_registrations.py
pip install --no-deps guided-diffusion-sdk==1.0.0 # OpenAI's networks, unchanged
# MONAI's and CompVis's. Their other dependencies are large, and the networks need none of them.
pip install --no-deps monai stable-diffusion-sdkit taming-transformers-rom1504 einops omegaconf
if [ "${1:-}" = --benchmark ]; then
    pip install onnxruntime onnxscript openvino
fi
