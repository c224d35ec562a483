"""Scores a network under several readings of its time input and its output.

A reading that matches the training lets the network remove noise from almost any picture.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert import cosine_betas, linear_betas
from runtime_bridge.binding.models import Model
from runtime_bridge.files.references import noise_levels

Array = NDArray[Any]
Settings = Mapping[str, Any]  # the converter's flags

# The low ones tell schedules apart, and the high ones noise from velocity.
_SIGMAS = np.array([0.1, 0.2, 0.4, 0.8, 1.6, 3.2])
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
    return np.asarray(scale * np.interp(np.log(_SIGMAS), noise_levels(betas), range(len(betas))))


def _schedules(model: Model) -> Iterator[tuple[Settings, Array, bool]]:
    """The file's comes first, under the name of the rival that it cannot be told from."""
    rivals = [(settings, _times(betas)) for settings, betas in _SCHEDULES]
    alike = []
    if model.schedule.betas is not None:
        own = _times(model.schedule.betas, model.schedule.timestep_scale)
        alike = [settings for settings, times in rivals if np.allclose(times, own, 0.05, 2)]
        yield (alike[0] if alike else {}), own, True
    yield from ((settings, times, False) for settings, times in rivals if settings not in alike)


def _outputs(
    model: Model, run: Callable[..., Array], x: Array, times: Array, pictures: Array
) -> Array:
    info, low_res = model.info, None
    if info.kind == "upsampler":
        factor = np.gcd(max(info.height // info.low_res_size, 1), x.shape[-1])
        side = x.shape[-1] // factor
        low_res = pictures.reshape(*x.shape[:2], side, factor, side, factor).mean((3, 5))
    labels = np.arange(len(x)) % info.class_count if info.class_count else None
    inputs = x, times, labels, low_res
    batch = max(_PIXELS_OF_A_BATCH // x[0, 0].size, 1)
    batches = (
        run(*(None if part is None else part[first : first + batch] for part in inputs))
        for first in range(0, len(x), batch)
    )
    return np.concatenate(list(batches))[:, : info.channels]


def _noises(
    model: Model, x: Array, sigmas: Array, pictures: Array
) -> Iterator[tuple[Settings, str, Array, bool]]:
    """A schedule, a prediction, the noise that they find in x, and if that schedule is its own."""
    size, count = np.sqrt(1 + sigmas**2), len(x) // len(_SIGMAS)
    for schedule, times, is_own in _schedules(model):
        out = _outputs(model, model.forward, x / size, times.repeat(count), pictures)
        yield schedule, "epsilon", out, is_own
        yield schedule, "xstart", (x - out) / sigmas, is_own
        yield schedule, "v", (sigmas * x / size + out) / size, is_own
    t, own = 1 / (1 + sigmas), model.schedule.prediction
    out = _outputs(model, model.forward, t * x, t.ravel(), pictures)
    yield {}, "flow", t * (x - out), own == "flow"
    if model.schedule.betas is None and own != "flow":
        yield (
            {},
            own,
            (x - _outputs(model, model.denoise, x, sigmas.ravel(), pictures)) / sigmas,
            True,
        )


def score_readings(model: Model, side: int, count: int) -> list[Reading]:
    """From `count` square pictures at each noise level. The best reading comes first."""
    random = np.random.default_rng(0)
    pictures = _pictures(random, count * len(_SIGMAS), model.info.channels, side)
    pictures = np.interp(pictures, (-1, 1), (model.info.black, model.info.white))
    noise = random.standard_normal(pictures.shape)
    sigmas = _SIGMAS.repeat(count).reshape(-1, 1, 1, 1)
    x = pictures + sigmas * noise
    readings = []
    for schedule, prediction, found, is_own in _noises(model, x, sigmas, pictures):
        errors = np.square(found - noise).reshape(len(_SIGMAS), -1).mean(1)
        score = float(np.exp(np.log(errors).mean()))
        in_file = is_own and prediction == model.schedule.prediction
        readings.append(Reading({**schedule, "prediction": prediction}, score, is_own, in_file))
    return sorted(readings, key=lambda reading: reading.score)
