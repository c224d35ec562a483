"""Other people's code gives on our modules what it gives on the PyTorch network."""

import copy
import sys

import deepinv
import numpy as np
import pytest
import torch
from guided_diffusion import script_util
from PIL import Image

import convert
from runtime_bridge import BridgeError, Model
from runtime_bridge.pytorch import Denoiser, UNet
from tests.support.cases import PASS_TOLERANCE, ROOT, SAMPLE_TOLERANCE, relative_error
from tests.support.commands import succeeds

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def trainable(network):
    """guided-diffusion's attention cannot be differentiated with frozen weights."""
    return copy.deepcopy(network).requires_grad_()


def error(ours, theirs):
    return relative_error(ours.detach().double().numpy(), theirs.detach().double().numpy())


def process(respacing=""):
    return script_util.create_gaussian_diffusion(
        learn_sigma=True, noise_schedule="cosine", timestep_respacing=respacing
    )


def test_p_sample_loop_with_a_cond_fn_that_differentiates_the_network(model, trainable):
    def sample(network):
        def cond_fn(x, t, **_):
            with torch.enable_grad():
                leaf = x.detach().requires_grad_()
                return -0.1 * torch.autograd.grad(network(leaf, t)[:, 0].square().sum(), leaf)[0]

        torch.manual_seed(0)
        return process("ddim10").p_sample_loop(
            network, (2, 3, 16, 16), cond_fn=cond_fn, model_kwargs={}
        )

    assert error(sample(UNet(model)), sample(trainable)) < SAMPLE_TOLERANCE


class TorchDenoiser(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.log_sigmas = network, np.log(process().sqrt_recipm1_alphas_cumprod)

    def forward(self, x, sigma, **_):
        sigma = 2 * torch.as_tensor(sigma).float().reshape(-1, 1, 1, 1).expand(len(x), 1, 1, 1)
        t = torch.tensor(np.interp(sigma.log().flatten(), self.log_sigmas, range(1000))).float()
        x = 2 * x - 1
        noise = self.network((x / (1 + sigma**2).sqrt()).float(), t)[:, :3]
        return ((x - sigma * noise).clamp(-1, 1) + 1) / 2


@pytest.mark.parametrize("solver", ["DiffPIR", "DPS"])
def test_deepinvs_solvers(model, trainable, solver):
    noise = deepinv.physics.GaussianNoise(0.05)
    physics = deepinv.physics.Inpainting((3, 16, 16), mask=1 - torch.eye(16), noise_model=noise)
    measured = physics.A(torch.from_numpy(model.sample(2)) / 2 + 0.5)

    def solve(denoiser):
        torch.manual_seed(1)
        if solver == "DPS":
            return deepinv.sampling.DPS(denoiser, num_steps=10, rng=torch.Generator())(
                measured, physics, seed=1
            )
        return deepinv.sampling.DiffPIR(denoiser, deepinv.optim.L2(), max_iter=10)(
            measured, physics, seed=1
        )

    assert error(solve(Denoiser(model)), solve(TorchDenoiser(trainable))) < SAMPLE_TOLERANCE


@pytest.fixture(scope="module")
def diffunets(tmp_path_factory):
    """Ours, and deepinv's around a small network that halves a picture as often as its own."""
    torch.manual_seed(0)
    small = script_util.create_model(64, 32, 1, "1,1,1,1,1,1", True, attention_resolutions="4")
    for weight in small.requires_grad_(False).parameters():
        weight.add_(0.03 * torch.randn_like(weight))
    torch.save(small.state_dict(), path := tmp_path_factory.mktemp("diffunet") / "a.pt")
    flags = "--image_size 64 --num_heads 1 --noise_schedule linear --diffusion_steps 1000"
    convert.to_gguf(path, path.with_suffix(".gguf"), "f32", flags=flags, measure=False)
    with torch.device("meta"):
        theirs = deepinv.models.DiffUNet(pretrained=None)
    *_, theirs.sqrt_1m_alphas_cumprod, theirs.sqrt_alphas_cumprod = theirs.get_alpha_prod()
    theirs.forward_diffusion = small.forward
    return Denoiser(Model(path.with_suffix(".gguf"), "cpu")), theirs


@pytest.mark.parametrize("size", [(32, 64), (40, 50)])
def test_each_mode_of_diffunet(diffunets, size):
    ours, theirs = diffunets
    x, t = torch.rand(2, 3, *size, generator=torch.manual_seed(0)), torch.tensor([40, 300])
    sigma = theirs.get_alpha_prod()[0][t] / 2
    noise, image, limit = theirs(x, t, None, "timestep"), theirs(x, sigma), PASS_TOLERANCE["f32"]
    assert error(ours(x, t, None, "timestep"), noise) < limit
    assert error(ours.forward_diffusion(x, timesteps=t), noise) < limit
    assert error(ours(x, t=sigma, type_t="noise_level"), image) < limit
    assert error(ours.forward_denoise(x, sigma), image) < limit
    centred = deepinv.models.wrapper.MinusOneOneDenoiserWrapper(theirs)(2 * x - 1, 2 * sigma)
    assert error(ours(2 * x - 1, sigma=2 * sigma, input_in_minus_one_one=True), centred) < limit


def test_only_known_keywords_are_taken(model):
    x = torch.zeros(1, 3, 16, 16)
    assert torch.equal(UNet(model)(x, 5, None, gt=x + 1), UNet(model)(x, 5))
    for kind in (UNet, Denoiser):
        with pytest.raises(TypeError, match="class_labels"):
            kind(model)(x, 1, class_labels=None)
        with pytest.raises(TypeError, match="either"):
            kind(model)(x)
    with pytest.raises(ValueError, match="type_t"):
        Denoiser(model)(x, 1, type_t="time")


class NoCastWhileMoving(torch.overrides.TorchFunctionMode):
    """Takes each tensor for an Apple GPU's, until cpu() has given it."""

    def __init__(self):
        super().__init__()
        self.moved = []

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs := kwargs or {}))
        if function is torch.Tensor.cpu:
            self.moved.append(result := result.view_as(result))
        elif function in (torch.Tensor.to, torch.as_tensor) and torch.is_tensor(args[0]):
            moves = any(isinstance(v, str | torch.device) for v in (*args, *kwargs.values()))
            if moves and not any(args[0] is tensor for tensor in self.moved):
                assert result.dtype == args[0].dtype
        return result


@pytest.mark.parametrize("kind", [UNet, Denoiser])
def test_no_step_both_moves_and_casts(model, kind):
    x, time = torch.zeros(1, 3, 16, 16, dtype=torch.float16), torch.ones(1)
    with NoCastWhileMoving():
        result = kind(model)(x, time)
    assert torch.equal(result, kind(model)(x, time))


def test_several_calls_may_be_outstanding(model, trainable):
    def gradient(network):
        x = torch.randn(2, 3, 16, 16, generator=torch.manual_seed(0), requires_grad=True)
        t = torch.tensor([500.0, 100])
        first = network(x, t)
        second = network(first[:, :3], t.sub_(50))
        (second.square().sum() + network(x[:1, :, :8], t[:1]).sum()).backward()
        return x.grad

    assert error(gradient(UNet(model)), gradient(trainable)) < 3e-4


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("kind", "time", "side"), [(UNet, 300, 16), (Denoiser, 0.25, 13)])
def test_any_dtype_comes_back(model, dtype, kind, time, side):
    x = torch.rand(1, side, 16, 3).permute(0, 3, 1, 2).to(dtype).requires_grad_()
    out = kind(model).to(dtype)(x, torch.tensor([time], dtype=dtype))
    out.sum().backward()
    assert (out.dtype, x.grad.dtype, out.shape[2:]) == (dtype, dtype, x.shape[2:])
    assert error(out, kind(model)(x.float(), time)) < 1e-2


def test_torch_func_works_and_a_second_derivative_is_refused(model):
    network, x = UNet(model), torch.rand(1, 3, 16, 16, requires_grad=True)
    (first,) = torch.autograd.grad(network(x, 9).square().sum(), x, create_graph=True)
    assert torch.equal(torch.func.grad(lambda v: network(v, 9).square().sum())(x), first)
    with pytest.raises(BridgeError, match="second derivative"):
        first.sum().backward()


def test_the_example_of_dps_agrees_with_its_input(tmp_path, model):
    small = model.sample(seed=1)[0].reshape(3, 4, 4, 4, 4).mean((2, 4)).transpose(1, 2, 0)
    Image.fromarray(pixels := np.uint8(127.5 * small + 127.5)).save(tmp_path / "a.png")
    succeeds(
        [sys.executable, ROOT / "examples/dps.py", model.path], "a.png", "b.png", 100, cwd=tmp_path
    )
    with Image.open(tmp_path / "b.png") as result:
        assert abs(np.asarray(result.reduce(4), float) - pixels).mean() < pixels.std() / 3
