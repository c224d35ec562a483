"""Our gradients beside PyTorch's autograd."""

import numpy as np
import pytest
import torch
from diffusers import UNet2DModel

import convert
from convert.sources.locate import locate_checkpoint
from runtime_bridge import Model
from runtime_bridge.commands.torch_networks import BUILDERS
from tests.support import cases, edm_files
from tests.support.cases import relative_error
from tests.support.devices import THREADS
from tests.support.torch_models import (
    edm_pair,
)

pytestmark = pytest.mark.filterwarnings("ignore")

TOLERANCE = 3e-4
UNETS = [
    name
    for name in cases.LOCAL
    if cases.case(name)["kind"] != "classifier" and "tensors" in cases.case(name)
]


def autograd(function, x):
    """A cotangent, and its gradient."""
    leaf = torch.as_tensor(x).clone().requires_grad_()
    out = function(leaf)
    cotangent = torch.randn(out.shape, generator=torch.manual_seed(0))
    return cotangent.numpy(), torch.autograd.grad(out, leaf, cotangent)[0].numpy()


@pytest.mark.parametrize("name", UNETS)
def test_every_kind_of_unet(checkpoint, converted, name):
    found = convert.recognise_checkpoint(checkpoint(name), flags=cases.case(name)["flags"])
    network, data = BUILDERS["guided-diffusion"](found).module, cases.reference(name)
    more = {key: torch.from_numpy(data[key]) for key in ("y", "low_res") if key in data}
    x, t = data["x"], torch.from_numpy(data["t"])
    cotangent, expected = autograd(lambda leaf: network(leaf, t, **more), x)
    for kernels in (None, "portable"):
        model = Model(converted(name), "cpu", THREADS.get(kernels), kernels)
        assert relative_error(model.vjp(x, t, cotangent, **more), expected) < TOLERANCE
    for weight_type in ("f16", "q8_0"):
        ours = Model(converted(name, weight_type), "cpu").vjp(x, t, cotangent, **more)
        assert relative_error(ours, expected) < 3 * cases.PASS_TOLERANCE[weight_type]


def test_cifar_10(tmp_path):
    folder = locate_checkpoint("hf:google/ddpm-cifar10-32")[0].parent
    network = UNet2DModel.from_pretrained(folder, low_cpu_mem_usage=False)
    convert.to_gguf(folder, tmp_path / "a.gguf", "f32")
    x, t = torch.randn(2, 3, 32, 32, generator=torch.manual_seed(1)), torch.tensor([20, 700])
    cotangent, expected = autograd(lambda leaf: network(leaf, t).sample, x)
    for kernels in (None, "portable"):
        ours = Model(tmp_path / "a.gguf", "cpu", THREADS.get(kernels), kernels).vjp(x, t, cotangent)
        assert relative_error(ours, expected) < TOLERANCE


@pytest.mark.parametrize("kind", edm_files.KINDS)
def test_edms_denoisers(tmp_path, kind):
    path, theirs = edm_pair(tmp_path, kind)
    x, sigma = torch.randn(2, 3, 8, 12, generator=torch.manual_seed(1)), torch.tensor([0.5, 9])
    cotangent, expected = autograd(
        lambda leaf: theirs(leaf, sigma, torch.eye(edm_files.CLASSES)[:2]), x
    )
    for kernels in (None, "portable"):
        ours = Model(path, "cpu", THREADS.get(kernels), kernels).denoise_vjp(
            x, sigma, cotangent, np.arange(2)
        )
        assert relative_error(ours, expected) < TOLERANCE
