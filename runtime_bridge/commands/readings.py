"""Scores a network under several readings of its time input and its output.

A reading that matches the training lets the network remove noise from almost any picture.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert import cosine_betas, linear_betas
from runtime_bridge.binding.models import Model

Array = NDArray[Any]
Settings = Mapping[str, Any]  # the converter's flags

_SIGMAS = np.array([0.05, 0.1, 0.2, 0.4, 0.8])
_DISCS = 12
_PIXELS_OF_A_BATCH = 1 << 16
_UNSCALED = {"diffusion_steps": 4000, "rescale_timesteps": False}
# Any number of steps that is rescaled gives nearly the times of 1000.
_SCHEDULES: list[tuple[Settings, list[float]]] = [
    ({"noise_schedule": "linear", "diffusion_steps": 1000}, linear_betas(1000, 1e-4, 0.02)),
    ({"noise_schedule": "cosine", "diffusion_steps": 1000}, cosine_betas(1000)),
    (
        {"noise_schedule": "linear", **_UNSCALED, "beta_start": 2.5e-5, "beta_end": 0.005},
        linear_betas(4000, 2.5e-5, 0.005),
    ),
    ({"noise_schedule": "cosine", **_UNSCALED}, cosine_betas(4000)),
]


@dataclass(frozen=True)
class Reading:
    settings: Settings  # without a schedule, if that is the file's and has no name here
    score: float  # the geometric mean, over the levels, of the squared error in the noise
    has_own_schedule: bool
    is_own: bool  # the file's


def _pictures(random: np.random.Generator, count: int, channels: int, side: int) -> Array:
    """Overlapping soft discs, from -1 to 1."""
    rows, columns = np.mgrid[:side, :side] / side
    pictures = np.empty((count, channels, side, side))

    def colours() -> Array:
        tint = random.uniform(-0.3, 0.3, (count, channels, 1, 1))
        return random.uniform(-0.7, 0.7, (count, 1, 1, 1)) + tint

    pictures[:] = colours()
    for _ in range(_DISCS):
        row, column, size = random.uniform(size=(3, count, 1, 1, 1))
        outside = np.hypot(rows - row, columns - column) - (0.08 + 0.25 * size)
        pictures += (1 - np.tanh(outside * side)) / 2 * (colours() - pictures)
    return pictures


def _times(betas: Array | list[float], scale: float = 1) -> Array:
    """What the network is told at each of our noise levels."""
    variances = 1 / np.cumprod(1 - np.asarray(betas)) - 1
    return np.asarray(scale * np.interp(np.log(_SIGMAS**2), np.log(variances), range(len(betas))))


def _schedules(model: Model) -> Iterator[tuple[Settings, Array, bool]]:
    """The file's comes first, under the name of the rival that it cannot be told from."""
    own = _times(model.schedule.betas, model.schedule.timestep_scale)
    rivals = [(settings, _times(betas)) for settings, betas in _SCHEDULES]
    alike = [settings for settings, times in rivals if np.allclose(times, own, 0.05, 2)]
    yield (alike[0] if alike else {}), own, True
    yield from ((settings, times, False) for settings, times in rivals if settings not in alike)


def _outputs(model: Model, x: Array, times: Array, pictures: Array) -> Array:
    info, low_res = model.info, None
    if info.kind == "upsampler":
        factor = np.gcd(max(info.height // info.low_res_size, 1), x.shape[-1])
        side = x.shape[-1] // factor
        low_res = pictures.reshape(*x.shape[:2], side, factor, side, factor).mean((3, 5))
    labels = np.arange(len(x)) % info.class_count if info.class_count else None
    inputs = x, times, labels, low_res
    batch = max(_PIXELS_OF_A_BATCH // x[0, 0].size, 1)
    batches = (
        model.forward(*(None if part is None else part[first : first + batch] for part in inputs))  # type: ignore[arg-type]
        for first in range(0, len(x), batch)
    )
    return np.concatenate(list(batches))[:, : info.channels]


def score_readings(model: Model, side: int, count: int) -> list[Reading]:
    """From `count` square pictures at each noise level. The best reading comes first."""
    random = np.random.default_rng(0)
    pictures = _pictures(random, count * len(_SIGMAS), model.info.channels, side)
    noise = random.standard_normal(pictures.shape)
    sigmas = _SIGMAS.repeat(count).reshape(-1, 1, 1, 1)
    x = pictures + sigmas * noise
    readings = []
    for schedule, times, is_own in _schedules(model):
        out = _outputs(model, x / np.sqrt(1 + sigmas**2), times.repeat(count), pictures)
        for prediction, estimate in (("epsilon", out), ("xstart", (x - out) / sigmas)):
            errors = np.square(estimate - noise).reshape(len(_SIGMAS), -1).mean(1)
            settings = {**schedule, "predict_xstart": prediction == "xstart"}
            score = float(np.exp(np.log(errors).mean()))
            readings.append(
                Reading(settings, score, is_own, is_own and prediction == model.schedule.prediction)
            )
    return sorted(readings, key=lambda reading: reading.score)
