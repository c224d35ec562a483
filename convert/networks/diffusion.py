"""The noise that a model was trained on, and what its network predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from convert.plumbing.errors import ConvertError


def linear_betas(steps: int, start: float, end: float) -> list[float]:
    return [float(beta) for beta in np.linspace(start, end, steps)]


def cosine_betas(steps: int) -> list[float]:
    """Nichol and Dhariwal 2021, equation 17."""
    levels = [math.cos((t / steps + 0.008) / 1.008 * math.pi / 2) ** 2 for t in range(steps + 1)]
    return [min(1 - levels[t + 1] / levels[t], 0.999) for t in range(steps)]


def ending_in_noise(betas: Sequence[float]) -> list[float]:
    """Lin et al. 2024, algorithm 1: the last step leaves no signal."""
    signal = np.sqrt(np.cumprod(1 - np.array(betas)))
    with np.errstate(all="ignore"):  # Diffusion refuses what comes of impossible betas
        alpha_bar = ((signal - signal[-1]) * signal[0] / (signal[0] - signal[-1])) ** 2
        return [float(beta) for beta in 1 - alpha_bar / np.append(1, alpha_bar[:-1])]


@dataclass(frozen=True)
class NoiseRange:
    """Of a model that has no steps. The defaults are those of Karras et al. 2022."""

    sigma_min: float = 0.002
    sigma_max: float = 80.0
    sigma_data: float = 0.5
    second_sigma: float | None = None  # of a consistency model's two passes

    def __post_init__(self) -> None:
        least, most = self.sigma_min, self.sigma_max
        if not (1e-6 <= least <= 1 and 2 * least <= most <= 1e4 and 1e-3 <= self.sigma_data <= 1e3):
            raise ConvertError(
                f"noise levels from {least:g} to {most:g}, for data of {self.sigma_data:g}, are "
                "not supported; give the sigma_min and sigma_max of training"
            )
        if self.second_sigma is None:
            object.__setattr__(self, "second_sigma", self.level(20, 40))
        elif not least <= self.second_sigma <= most:
            raise ConvertError(f"--second_sigma is out of range; make it {least:g} to {most:g}")

    def level(self, index: int, count: int, rho: float = 7) -> float:
        """Their equation 5, which counts from the noisiest."""
        first, last = self.sigma_max ** (1 / rho), self.sigma_min ** (1 / rho)
        sigma: float = (first + index / (count - 1) * (last - first)) ** rho
        return max(sigma, self.sigma_min)


@dataclass(frozen=True)
class Diffusion:
    prediction: str  # docs/gguf-format.md lists them
    betas: list[float] = field(default_factory=list)
    noise: NoiseRange = field(default_factory=NoiseRange)  # counts only without betas
    variance: str = "fixed_small"
    timestep_scale: float = 1.0
    clip_denoised: bool = True
    sampler: str = ""  # the default for this model; empty leaves it to the runner
    steps: int = 0  # of that sampler, where the model's authors chose them, with this eta:
    eta: float = 0.0
    timesteps: list[float] = field(default_factory=list)  # at each step, if not its index

    def __post_init__(self) -> None:
        ends_in_noise = self.betas[-1:] == [1]
        if ends_in_noise and self.prediction == "epsilon":
            raise ConvertError(
                "the last step of the schedule leaves no signal, so a prediction of the noise "
                "cannot start from it; give the schedule and the prediction of training"
            )
        if not all(0 < beta < 1 for beta in self.betas[: -1 if ends_in_noise else None]):
            raise ConvertError(
                f"the noise schedule of {len(self.betas)} steps has betas outside 0 to 1; give the "
                "schedule and step count of training, not of sampling"
            )
        if self.sampler and self.prediction == "consistency":
            raise ConvertError("a consistency model has one sampler; leave --default_sampler out")

    def keys(self) -> dict[str, float | str | list[float]]:
        names = ("prediction", "variance", "clip_denoised", "sampler")
        keys = {name: getattr(self, name) for name in names}
        keys["timestep_scale"] = float(self.timestep_scale)
        keys |= {"steps": self.steps, "eta": float(self.eta)} if self.steps else {}
        keys |= {"timesteps": self.timesteps} if self.timesteps else {}
        levels = {name: float(value) for name, value in vars(self.noise).items()}
        return keys | ({"betas": self.betas} if self.betas else levels)
