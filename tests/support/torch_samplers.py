"""Samplers in PyTorch: a library's, or a short version written from its paper."""

import itertools
import tempfile

import numpy as np
import torch
from diffusers import DPMSolverMultistepScheduler, IPNDMScheduler
from guided_diffusion import gaussian_diffusion as gd
from guided_diffusion.respace import space_timesteps

import convert
from runtime_bridge import Model
from tests.support.cases import DIGITS, DIGITS_FLAGS

BETAS = gd.get_named_beta_schedule("cosine", 1000)
ALPHA_BAR = np.cumprod(1 - BETAS)
ENDS = (-1, 1)  # of the data
SHAPE, SEED, STEPS = (1, 3, 16, 16), 5, 8
IMAGE = torch.from_numpy(np.random.default_rng(0).uniform(-0.8, 0.8, SHAPE).astype(np.float32))


def schedule(respacing=str(STEPS)):
    """The timestep, its alpha bar and the next one, the noisiest first."""
    chosen = space_timesteps(1000, respacing) if isinstance(respacing, str) else respacing
    timesteps = sorted(chosen, reverse=True)
    levels = [*ALPHA_BAR[timesteps], 1.0]
    return list(zip(timesteps, levels, levels[1:], strict=False))


def estimates(network, x, t, alpha_bar, ends=ENDS):
    """x0, clipped, and the noise that it implies."""
    eps = network(x, torch.tensor([t]))[:, :3]
    x0 = ((x - (1 - alpha_bar) ** 0.5 * eps) / alpha_bar**0.5).clamp(*ends)
    return x0, (x - alpha_bar**0.5 * x0) / (1 - alpha_bar) ** 0.5


def dpmpp2m(network, respacing, gradient=lambda x, t: 0):
    steps, clipping = schedule(respacing), {"thresholding": True, "sample_max_value": 1}
    solver = DPMSolverMultistepScheduler(trained_betas=BETAS, lower_order_final=False, **clipping)
    solver.set_timesteps(timesteps=[t for t, _, _ in steps])
    torch.manual_seed(SEED)
    x = torch.randn(SHAPE)
    for t, alpha_bar, _ in steps:
        eps = network(x, torch.tensor([t]))[:, :3] - (1 - alpha_bar) ** 0.5 * gradient(x, t)
        x = solver.step(eps, t, x).prev_sample
    return x


def ipndm(network, sigmas):
    """By diffusers, which wants each level as the noise's share, and the network's velocity."""
    solver = IPNDMScheduler(trained_betas=[*(sigmas / np.hypot(1, sigmas)), 0])
    solver.set_timesteps(len(sigmas))
    solver.alphas = torch.tensor([*(1 / np.hypot(1, sigmas)), 1])  # its own are rounded badly
    x = torch.randn(SHAPE, generator=torch.manual_seed(SEED))
    for sigma, time in zip(sigmas, solver.timesteps, strict=True):
        t = np.interp(np.log(sigma), np.log(1 / ALPHA_BAR - 1) / 2, range(1000))
        x0, eps = estimates(network, x, float(t), 1 / (1 + sigma**2))
        x = solver.step((eps - sigma * x0) / np.hypot(1, sigma), time, x).prev_sample
    return x0


def fitted_sigmas():
    """The default levels are our own choice, so they are asked of a run."""
    sigmas = []
    with tempfile.TemporaryDirectory() as folder:
        convert.to_gguf(DIGITS, f"{folder}/a.gguf", config=DIGITS_FLAGS, measure=False)
        with Model(f"{folder}/a.gguf", "cpu") as model:
            model.sample(sampler="ipndm", callback=lambda step: sigmas.append(step.sigma))
    return np.array(sigmas)


HOLE = IMAGE[0, 0] > 0
DEGRADATIONS = {
    "inpaint": lambda x: x * ~HOLE,
    "upscale": lambda x: torch.nn.functional.avg_pool2d(x, 4),
    "colorize": lambda x: x.mean(1, keepdim=True),
}


def ddnm(network, degrade, y, sigma_y, resample, eta=0.85, ends=ENDS):
    """With A as a matrix, and its pseudo-inverse and singular value from linear algebra."""
    basis = torch.eye(IMAGE.numel(), dtype=torch.float64).reshape(-1, *SHAPE[1:])
    matrix = degrade(basis).flatten(1).T
    inverse, singular = torch.linalg.pinv(matrix), float(torch.linalg.matrix_norm(matrix, 2))

    def lifted(measurement):
        return (inverse @ measurement.double().flatten()).float().reshape(SHAPE)

    torch.manual_seed(SEED)
    x = torch.randn(SHAPE)
    for t, alpha_bar, following in schedule():
        a, sigma = following**0.5, (1 - following) ** 0.5
        for repeat in range(resample if sigma else 1):
            if repeat:
                x = (alpha_bar / following) ** 0.5 * x + (
                    1 - alpha_bar / following
                ) ** 0.5 * torch.randn(SHAPE)
            x0, eps = estimates(network, x, t, alpha_bar, ends)
            z = torch.randn(SHAPE)
            noise, brought = sigma * ((1 - eta**2) ** 0.5 * eps + eta * z), a * sigma_y / singular
            trust, gamma = 1, sigma**2 - brought**2
            if gamma < 0:
                trust, gamma = sigma * (1 - eta**2) ** 0.5 / brought, (sigma * eta) ** 2
            if sigma_y:
                noise += lifted(degrade(gamma**0.5 * z - noise))
            x = a * (x0 - trust * lifted(degrade(x0) - y)) + noise
    return x


def ddim(network, x, steps, ends=ENDS):
    for t, alpha_bar, following in steps:
        x0, eps = estimates(network, x, t, alpha_bar, ends)
        x = following**0.5 * x0 + (1 - following) ** 0.5 * eps
    return x


def sdedit(network, image=IMAGE, ends=ENDS):
    steps = schedule()[-6:]
    torch.manual_seed(SEED)
    noised = steps[0][1] ** 0.5 * image + (1 - steps[0][1]) ** 0.5 * torch.randn(SHAPE)
    return ddim(network, noised, steps, ends)


def inverted(network, image=IMAGE, ends=ENDS):
    pairs = itertools.pairwise(schedule()[::-1])
    return ddim(
        network, image, [(t, level, higher) for (t, level, _), (_, higher, _) in pairs], ends
    )
