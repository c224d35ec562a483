"""Tests beside PyTorch, guided-diffusion and diffusers. scripts/install_peers.sh adds those.

One test downloads google/ddpm-cifar10-32.
"""

import warnings
from importlib.util import find_spec

import pytest

from tests.support.cases import DIGITS

if all(find_spec(name) for name in ("torch", "diffusers", "guided_diffusion")):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import torch
        from guided_diffusion import script_util

    torch.set_num_threads(1)
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def network():
    return digits_network()


def digits_network():
    """The digits model in PyTorch."""
    shapes = {"image_size": 16, "num_channels": 32, "num_res_blocks": 1, "channel_mult": "1,2"}
    switches = {
        "attention_resolutions": "8",
        "num_head_channels": 32,
        "learn_sigma": True,
        "resblock_updown": True,
    }
    model = script_util.create_model(**shapes, **switches, use_scale_shift_norm=True)
    model.load_state_dict(torch.load(DIGITS))
    return model.eval().requires_grad_(False)
