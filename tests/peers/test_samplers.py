"""Each algorithm beside a library's, or beside a short version written from its paper."""

import deepinv
import numpy as np
import pytest
import torch
from diffusers import DPMSolverMultistepScheduler, HeunDiscreteScheduler
from guided_diffusion import gaussian_diffusion as gd
from guided_diffusion.respace import SpacedDiffusion, space_timesteps

import convert
from runtime_bridge import Classifier, Model
from tests.support.cases import DIGITS, DIGITS_FLAGS, SAMPLE_TOLERANCE, relative_error
from tests.support.torch_samplers import (
    BETAS,
    DEGRADATIONS,
    HOLE,
    IMAGE,
    SEED,
    SHAPE,
    STEPS,
    ddim,
    ddnm,
    dpmpp2m,
    estimates,
    fitted_sigmas,
    inverted,
    ipndm,
    schedule,
    sdedit,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def ours(converted):
    return Model(converted("digits16_diffusion"), "cpu")


def assert_close(images, expected):
    assert relative_error(images, expected.numpy()) <= SAMPLE_TOLERANCE


def spaced(respacing, variance=gd.ModelVarType.LEARNED_RANGE):
    return SpacedDiffusion(
        use_timesteps=space_timesteps(1000, respacing),
        betas=BETAS,
        model_mean_type=gd.ModelMeanType.EPSILON,
        model_var_type=variance,
        loss_type=gd.LossType.MSE,
    )


@pytest.mark.parametrize(
    ("variance", "respacing", "size", "seed"),
    [
        ("learned_range", "7", (2, 2), 2**32 + 3),  # under 16 values, PyTorch draws in another way
        ("learned_range", "3,0,5", (6, 10), -1),  # and in yet another if 16 does not divide them
        ("learned", "ddim4", (8, 8), 0),
        ("fixed_small", "13", (8, 8), 1),
        ("fixed_large", "1,1,1,3", (8, 8), 2),
    ],
)
def test_ddpm_with_each_variance_respacing_and_size(
    tmp_path, network, variance, respacing, size, seed
):
    convert.to_gguf(
        DIGITS, tmp_path / "m.gguf", "f32", config=DIGITS_FLAGS, flags={"model_var_type": variance}
    )
    diffusion = spaced(respacing, gd.ModelVarType[variance.upper()])

    def model(x, t):  # twice over, since PyTorch refuses to normalise a single value
        return network(torch.cat([x, x]), torch.cat([t, t]))[
            :1, : 6 if "learned" in variance else 3
        ]

    torch.manual_seed(seed)
    x = torch.randn(1, 3, *size)
    for t in reversed(range(diffusion.num_timesteps)):
        out = diffusion.p_mean_variance(model, x, torch.tensor([t]))
        x = out["mean"] + (t > 0) * (out["log_variance"] / 2).exp() * torch.randn_like(x)
    options = {"sampler": "ddpm", "respacing": respacing, "height": size[0], "width": size[1]}
    assert_close(Model(tmp_path / "m.gguf", "cpu").sample(seed=seed, **options), x)


@pytest.mark.parametrize(("respacing", "scale"), [("10", 0), ("ddim20", 0), ("10", 2)])
def test_dpmpp2m_equals_diffusers(converted, ours, network, respacing, scale):
    guide = Classifier(converted("digits16_classifier"), "cpu")
    x = dpmpp2m(network, respacing, lambda x, t: scale * torch.from_numpy(guide.gradient(x, t, 4)))
    guidance = {"classifier": guide, "classifier_scale": scale, "labels": 4} if scale else {}
    assert_close(ours.sample(seed=SEED, sampler="dpmpp2m", respacing=respacing, **guidance), x)


def test_the_default_sampler_steps_as_diffusers_does(ours, network):
    assert_close(ours.sample(seed=SEED), ipndm(network, fitted_sigmas()))


def test_the_default_levels_come_closer_to_the_solution_than_diffusers_does(ours, network):
    def solved(steps):
        solver = DPMSolverMultistepScheduler(trained_betas=BETAS, thresholding=True)
        solver.set_timesteps(steps)
        x = torch.cat([torch.randn(SHAPE, generator=torch.manual_seed(i)) for i in range(8)])
        for t in solver.timesteps:
            x = solver.step(network(x, t.expand(8))[:, :3], t, x).prev_sample
        return x.numpy()

    solution = solved(100)
    errors = [(x - solution).std((1, 2, 3)) for x in (ours.sample(8), solved(ours.plan().steps))]
    assert np.median(errors[0]) < np.median(errors[1])


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    """The digits' weights under the linear schedule, which is the only one of deepinv's DiffPIR."""
    path = tmp_path_factory.mktemp("linear") / "a.gguf"
    flags = {"noise_schedule": "linear"}
    convert.to_gguf(DIGITS, path, "f32", config=DIGITS_FLAGS, flags=flags, measure=False)
    return Model(path, "cpu")


@pytest.mark.parametrize("steps", [5, 18])
def test_heun_and_its_levels_equal_diffusers(linear, network, steps):
    solver = HeunDiscreteScheduler(
        beta_start=1e-4, beta_end=0.02, use_karras_sigmas=True, clip_sample=True
    )
    solver.set_timesteps(steps)
    x = torch.randn(SHAPE, generator=torch.manual_seed(SEED)) * (1 + solver.sigmas[0] ** 2) ** 0.5
    for t in solver.timesteps:
        eps = network(solver.scale_model_input(x, t), t[None])[:, :3]
        x = solver.step(eps, t, x).prev_sample
    assert_close(linear.sample(seed=SEED, sampler="heun", steps=steps), x)


@pytest.mark.parametrize("eta", [None, 0.5])
def test_diffpir_equals_deepinvs(linear, network, eta):
    # So mild a blur that our few rounds of conjugate gradients solve the fit.
    kernel, noise_level = torch.tensor([[0, 1, 0], [0, 12, 3], [2, 0, 0]]) / 18, 0.05
    blur = deepinv.physics.Blur(kernel[None, None], padding="reflect", max_iter=100, tol=1e-6)
    blurred, estimated = blur.A(IMAGE) / 2 + 0.5, []

    def denoiser(x, sigma):
        t = int(solver.find_nearest(solver.reduced_alpha_cumprod, 2 * sigma))
        signal = solver.sqrt_alphas_cumprod[t]
        estimated.append(estimates(network, signal * (2 * x - 1), t, signal**2)[0] / 2 + 0.5)
        return estimated[-1]

    # deepinv weighs the prior twice as much as the paper does, so this is a lambda of 8 there.
    fidelity, zeta = deepinv.optim.L2(), (eta or 1) ** 2
    solver = deepinv.sampling.DiffPIR(denoiser, fidelity, noise_level, STEPS, zeta, lambda_=4)
    solver.seq = torch.arange(0, 1000, 120)
    solver.sigma = 0  # with a grey first guess, it then starts from pure noise
    solver(blurred, blur, seed=SEED, x_init=torch.full(SHAPE, 0.5))
    # It stops before the last fit.
    weight = 2 * solver.rhos[999 - solver.seq[-1]]
    expected = 2 * fidelity.prox(estimated[-1], blurred, blur, gamma=1 / weight) - 1
    options = {"kernel": kernel, "noise_level": noise_level, "sigmas": solver.sigmas[solver.seq]}
    assert_close(linear.restore("deblur", 2 * blurred - 1, seed=SEED, eta=eta, **options), expected)


def test_a_short_run_of_dpmpp2m_ends_above_the_lowest_level(ours, network):
    expected = dpmpp2m(network, np.linspace(999, 15, 10).round().astype(int))
    assert_close(ours.sample(seed=SEED, sampler="dpmpp2m", steps=10), expected)


@pytest.mark.parametrize(("noise_level", "resample"), [(0, 1), (0, 3), (0.1, 1)])
@pytest.mark.parametrize("task", ["inpaint", "upscale", "colorize"])
def test_the_null_space_sampler(ours, network, task, noise_level, resample):
    options = {"inpaint": {"mask": HOLE}, "upscale": {"factor": 4}, "colorize": {}}[task]
    degrade = DEGRADATIONS[task]
    y = degrade(IMAGE)
    images = ours.restore(
        task,
        y,
        seed=SEED,
        respacing=str(STEPS),
        noise_level=noise_level,
        resample=resample,
        **options,
    )
    assert_close(images, ddnm(network, degrade, y, 2 * noise_level, resample))


def test_sdedit(ours, network):
    edited = ours.restore("edit", IMAGE, strength=0.75, seed=SEED, steps=STEPS, sampler="ddim")
    assert_close(edited, sdedit(network))


def test_inversion_and_given_noise(ours, network):
    noise = inverted(network)
    assert_close(ours.invert(IMAGE, sampler="ddim", steps=STEPS), noise)
    assert_close(
        ours.sample(noise=noise, sampler="ddim", steps=STEPS), ddim(network, noise, schedule())
    )
