"""PyTorch's results for the tests that run without it: python -m tests.peers.stored"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.peers.conftest import digits_network
from tests.peers.ddpm_names import with_ddpm_names
from tests.support import torch_samplers as samplers
from tests.support.cases import STORED
from tests.support.torch_models import (
    GOOGLE,
    saved,
)


def runs():
    network, image = digits_network(), samplers.IMAGE
    found = {
        "image": image,
        "noise": torch.randn(samplers.SHAPE, generator=torch.manual_seed(samplers.SEED)),
        "default": samplers.ipndm(network, samplers.fitted_sigmas()),
        "dpmpp2m": samplers.dpmpp2m(network, "30"),
        "edit": samplers.sdedit(network),
    }
    for task, noise_level, resample in (("inpaint", 0, 3), ("upscale", 0.1, 1), ("colorize", 0, 1)):
        degrade = samplers.DEGRADATIONS[task]
        found[f"{task}_input"] = degrade(image)
        found[task] = samplers.ddnm(network, degrade, degrade(image), 2 * noise_level, resample)
    return found


def diffusers_model():
    with tempfile.TemporaryDirectory() as folder:
        unet = saved(folder, GOOGLE).requires_grad_(False)
        configs = {path.name: json.loads(path.read_text()) for path in Path(folder).glob("*.json")}
    renamed = zip(unet.state_dict().items(), with_ddpm_names(unet).items(), strict=True)
    tensors = [[name, a.shape, ddpm_name, b.shape] for (name, a), (ddpm_name, b) in renamed]
    x, t = torch.randn(2, 3, 8, 12, generator=torch.manual_seed(0)), torch.tensor([3, 900])
    described = json.dumps({"configs": configs, "tensors": tensors}, sort_keys=True)
    return {"described": described, "x": x, "t": t, "out": unet(x, t).sample}


if __name__ == "__main__":
    np.savez_compressed(STORED, **runs(), **diffusers_model())
