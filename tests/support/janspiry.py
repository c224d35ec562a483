"""Tiny Palette and SR3 models, with the files that their code would leave."""

import functools
import json

import numpy as np

from tests.support import torch_files
from tests.support.cases import DATA, synthesized

STORED = DATA / "janspiry.npz"
SIDE, STEPS, SEED = 8, 12, 3
SCHEDULE = {"schedule": "linear", "n_timestep": STEPS, "linear_start": 1e-3, "linear_end": 0.4}
_UNET = {"in_channel": 6, "out_channel": 3, "inner_channel": 32, "res_blocks": 1, "dropout": 0.2}


def _palette(dataset, task, module, **unet):
    unet = _UNET | {"channel_mults": [1, 2], "image_size": SIDE} | unet
    schedules = {"train": SCHEDULE, "test": SCHEDULE}
    data = {"name": ["data.dataset", dataset], "args": {"image_size": [SIDE, SIDE]}}
    return {
        "datasets": {"train": {"which_dataset": data}},
        "model": {
            "which_model": {"name": ["models.model", "Palette"], "args": {"task": task}},
            "which_networks": [
                {"args": {"module_name": module, "unet": unet, "beta_schedule": schedules}}
            ],
        },
    }


def _sr3(inputs):
    unet = {"in_channel": inputs, "channel_multiplier": [1, 2], "attn_res": [4], "norm_groups": 16}
    return {
        "phase": "val",
        "gpu_ids": None,
        "datasets": {
            "train": {"dataroot": "//host/faces", "l_resolution": 4, "r_resolution": SIDE}
        },
        "model": {
            "which_model_G": "sr3",
            "unet": _UNET | unet,
            "beta_schedule": {"train": SCHEDULE, "val": SCHEDULE},
            "diffusion": {"image_size": SIDE, "channels": 3, "conditional": inputs == 6},
        },
    }


CONFIGS = {
    "inpainting": _palette(
        "InpaintDataset", "inpainting", "guided_diffusion", attn_res=[2], num_head_channels=16
    ),
    "colorization": _palette("ColorizationDataset", "colorization", "sr3", attn_res=[4]),
    "upsampler": _sr3(6),
    "unconditional": _sr3(3),
}
X, PICTURE = np.random.default_rng(0).uniform(-1, 1, (2, 1, 3, SIDE, SIDE)).astype(np.float32)
HOLE = np.pad(np.ones((3, 4), np.float32), [(2, 3), (1, 3)])
TIME = 0.7


@functools.cache
def stored():
    with np.load(STORED) as archive:
        return dict(archive)


def state(name):
    shapes = json.loads(stored()[f"{name}.shapes"].tobytes())
    tables = {k.split(":")[1]: v for k, v in stored().items() if k.startswith(f"{name}:")}
    return tables | {key: synthesized(key, shape, 0) for key, shape in shapes.items()}


def saved(folder, name, config=None):
    """The checkpoint, and its configuration with a comment on each line."""
    text = json.dumps(config or CONFIGS[name], indent=2).replace("\n", ' // it\'s "so"\n')
    (folder / "config.json").write_text(text)
    return torch_files.save(
        torch_files.tensors(state(name)), folder / "net.pth"
    ), folder / "config.json"
