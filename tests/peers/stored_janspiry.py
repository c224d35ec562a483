"""Writes tests/data/janspiry.npz. Neither code is a package, so both must be on PYTHONPATH:

Janspiry/Palette-Image-to-Image-Diffusion-Models, and after it
Janspiry/Image-Super-Resolution-via-Iterative-Refinement.
"""

import copy
import json

import numpy as np
import torch

from tests.support.cases import synthesized
from tests.support.janspiry import CONFIGS, HOLE, PICTURE, SEED, STORED, TIME, X


def built(config):
    if "which_networks" in config["model"]:
        from models.network import Network

        whole = Network(**config["model"]["which_networks"][0]["args"])
        whole.set_new_noise_schedule("cpu", "train")
    else:
        from model.networks import define_G

        whole = define_G(copy.deepcopy(config))
        whole.set_new_noise_schedule(config["model"]["beta_schedule"]["train"], "cpu")
    for key, weight in whole.named_parameters():
        weight.copy_(torch.from_numpy(synthesized(key, weight.shape, 0)))
    return whole.eval()


def run(name, whole):
    picture, hole = torch.from_numpy(PICTURE), torch.from_numpy(HOLE)
    torch.manual_seed(SEED)
    if name == "inpainting":
        shown = picture * (1 - hole) + hole * torch.randn_like(picture)
        return whole.restoration(shown, y_t=shown, y_0=picture, mask=hole)[0]
    if name == "colorization":
        return whole.restoration(picture)[0]
    return (whole.super_resolution(picture) if name == "upsampler" else whole.sample())[None]


def arrays():
    for name, config in CONFIGS.items():
        whole = built(config)
        shapes = {key: list(weight.shape) for key, weight in whole.named_parameters()}
        yield f"{name}.shapes", np.frombuffer(json.dumps(shapes).encode(), np.uint8)
        yield from ((f"{name}:{key}", table.numpy()) for key, table in whole.named_buffers())
        x = torch.from_numpy(X if name == "unconditional" else np.concatenate([PICTURE, X], 1))
        yield f"{name}.out", whole.denoise_fn(x, torch.tensor([[TIME]])).numpy()
        yield f"{name}.run", run(name, whole).numpy()


if __name__ == "__main__":
    with torch.no_grad():
        np.savez_compressed(STORED, **dict(arrays()))
