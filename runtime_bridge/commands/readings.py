"""Scores a network under several *readings* of its weights: values for all its hidden settings.

The reading that matches the training lets the network remove noise from almost any picture.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert import Rivals
from runtime_bridge.binding.models import Model
from runtime_bridge.files.references import noise_levels

Array = NDArray[Any]
Reading = Mapping[str, Any]

# The low ones tell attentions apart, and the high ones noise from velocity.
SIGMAS = np.array([0.2, 0.4, 0.8, 1.6, 3.2, 6.4])
_GRAIN_SIGMA = 8.0
_PIXELS_OF_A_BATCH = 1 << 16
_LOADING = 1400  # a weight takes as long to load as so many products


class OutOfWorkError(Exception):
    """The work is counted, and not timed, so that a source always gives the same file."""


def _discs(random: np.random.Generator, channels: int, side: int) -> Array:
    """Soft and overlapping, in muted colours."""

    def colour() -> Array:
        return random.uniform(-0.7, 0.7) + random.uniform(-0.3, 0.3, (channels, 1, 1))

    rows, columns = np.mgrid[:side, :side] / side
    picture: Array = colour() + 0 * rows
    for row, column, size in random.uniform(size=(12, 3)):
        outside = np.hypot(rows - row, columns - column) - (0.08 + 0.25 * size)
        picture += (1 - np.tanh(outside * side)) / 2 * (colour() - picture)
    return picture


def _boxes(random: np.random.Generator, channels: int, side: int, ground: int) -> Array:
    """Few and sharp, on black or white."""
    picture = np.full((channels, side, side), float(ground))
    for _ in range(4):
        centre, half = random.uniform(0.15, 0.85, 2), random.uniform(0.04, 0.24, 2)
        top, left = np.maximum((centre - half) * side, 0).astype(int)
        bottom, right = np.ceil((centre + half) * side).astype(int)
        colour = random.uniform(-1, 1) + random.uniform(-0.5, 0.5, (channels, 1, 1))
        picture[:, top:bottom, left:right] = np.clip(colour, -1, 1)
    return picture


def _noise_in(x: Array, sigmas: Array, out: Array, prediction: str) -> Array:
    """What the network's output says of the noise. A model without a rule gives the image."""
    match prediction:
        case "epsilon":
            return out
        case "v":
            size = np.sqrt(1 + sigmas**2)
            return np.asarray((sigmas * x / size + out) / size)
    return np.asarray((x - out) / (1 + sigmas if prediction == "flow" else sigmas))


class Scorer:
    """Every reading gets the same noisy pictures, and as few of them as are asked for."""

    def __init__(
        self,
        model: Model,
        rivals: Rivals,
        load: Callable[[memoryview], Model],
        side: int,
        count: int,
        work: float,
        seed: int = 0,
    ) -> None:
        """`work` is the number of products that it may take in all."""
        self.count, self._rivals, self._load, self._work = count, rivals, load, work
        self._own, self._info = model, (info := model.info)
        self._picture_work = rivals.products_for_each_pixel * side**2
        self._loading_work = _LOADING * rivals.parameters
        self._rival: tuple[object, Model] | None = None
        self._outputs: dict[object, dict[int, Array]] = {}
        self._times: dict[object, Array] = {}
        self._errors_so_far: dict[object, Array] = {}

        random = np.random.default_rng(seed)
        rounds, levels = np.divmod(np.arange(count), len(SIGMAS))
        self.are_boxes = (rounds + levels) % 2 == 1
        grounds = (-1) ** (rounds // 2 + levels // 2)
        pictures = [
            _boxes(random, info.channels, side, ground)
            if has_boxes
            else _discs(random, info.channels, side)
            for has_boxes, ground in zip(self.are_boxes, grounds, strict=True)
        ]
        # The last two are plain grey, for the grain.
        pictures += [np.zeros_like(pictures[0])] * 2
        self._pictures = np.asarray(np.interp(pictures, (-1, 1), (info.black, info.white)))
        self._noise = random.standard_normal(self._pictures.shape)
        self._sigmas = np.append(SIGMAS[levels], [_GRAIN_SIGMA] * 2).reshape(-1, 1, 1, 1)
        self._x = self._pictures + self._sigmas * self._noise

    def times(self, reading: Reading) -> Array:
        """What the network is told of each picture."""
        key = tuple(v for k, v in self._rivals.noise(reading).items() if k != "prediction")
        sigmas = self._sigmas.ravel()
        if reading["diffusion_steps"] is None:
            return 1 / (1 + sigmas) if reading["prediction"] == "flow" else sigmas
        if key not in self._times:
            betas, scale = self._rivals.steps(reading)
            steps = np.interp(np.log(sigmas), noise_levels(betas), range(len(betas)))
            self._times[key] = scale * steps
        return self._times[key]

    def errors(self, reading: Reading, which: Array) -> Array:
        """The logarithm of the squared error in each picture's noise.

        It stops at that of guessing zero, since one failure is no better than another.
        """
        prediction = reading["prediction"]
        key = prediction, *self._key(reading)
        errors = self._errors_so_far.setdefault(key, np.full(self.count, np.nan))
        if (new := which[np.isnan(errors[which])]).size:
            errors[new] = np.fmin(self._errors(prediction, new, self._output(reading, new)), 0)
        return errors[which]

    def silent_errors(self, prediction: str, which: Array) -> Array:
        """Those of a network that gives only zeros."""
        if prediction not in self._errors_so_far:
            errors = self._errors(prediction, np.arange(self.count), np.zeros(()))
            self._errors_so_far[prediction] = np.fmin(errors, 0)
        return self._errors_so_far[prediction][which]

    def seen(self, reading: Reading) -> Array:
        """The pictures whose errors take no more work."""
        return np.array([index for index in self._known(reading) if index < self.count], int)

    def skill(self, reading: Reading) -> float:
        """How many times better it does than a network that gives only zeros, at its best."""
        self._work = max(self._work, len(SIGMAS) * self._picture_work)  # it is never left out
        out = self._output(reading, which := np.arange(len(SIGMAS)))
        silent, found = (
            self._errors(reading["prediction"], which, y) for y in (np.zeros_like(out), out)
        )
        return float(np.exp(np.sort(silent - found)[-2:].mean()))

    def grain(self, reading: Reading) -> float:
        """The mean size of the Laplacian of what it sees in strong noise, from -1 to 1."""
        self._work += 2 * self._picture_work + self._loading_work  # it is never left out
        which = self.count + np.arange(2)
        x, sigmas, out = self._x[which], self._sigmas[which], self._output(reading, which)
        seen = x - sigmas * _noise_in(x, sigmas, out, reading["prediction"])
        if min(seen.shape[2:]) < 3:
            return 0
        laplacian = np.diff(seen, 2, 2)[..., 1:-1] + np.diff(seen, 2, 3)[..., 1:-1, :]
        return float(np.abs(laplacian).mean() * 2 / (self._info.white - self._info.black))

    def _errors(self, prediction: str, which: Array, out: Array) -> Array:
        found = _noise_in(self._x[which], self._sigmas[which], out, prediction)
        return np.asarray(np.log(np.square(found - self._noise[which]).mean((1, 2, 3))))

    def _key(self, reading: Reading) -> tuple[object, bytes]:
        """What decides its outputs, which every prediction shares."""
        return self._rivals.network(reading), self.times(reading).tobytes()

    def _known(self, reading: Reading) -> dict[int, Array]:
        return self._outputs.setdefault(self._key(reading), {})

    def _output(self, reading: Reading, which: Array) -> Array:
        known, network = self._known(reading), self._rivals.network(reading)
        missing = [index for index in which if index not in known]
        batch = max(_PIXELS_OF_A_BATCH // self._x[0, 0].size, 1)
        if missing:
            is_loaded = network in (
                self._rivals.network(self._rivals.own),
                self._rival and self._rival[0],
            )
            work = len(missing) * self._picture_work + (0 if is_loaded else self._loading_work)
            if work > self._work:
                raise OutOfWorkError
            self._work -= work
        for part in (missing[first : first + batch] for first in range(0, len(missing), batch)):
            known.update(zip(part, self._run(reading, np.array(part)), strict=True))
        return np.array([known[index] for index in which], float)

    def _model(self, reading: Reading) -> Model:
        if (network := self._rivals.network(reading)) == self._rivals.network(self._rivals.own):
            return self._own
        if self._rival is None or self._rival[0] != network:
            self._rival = None  # first, to free its memory
            self._rival = network, self._load(self._rivals.contents(reading))
        return self._rival[1]

    def _run(self, reading: Reading, which: Array) -> Array:
        info, model, low_res = self._info, self._model(reading), None
        x, sigmas = self._x[which], self._sigmas[which]
        run: Callable[..., Array] = model.forward
        if info.kind == "upsampler":
            factor = np.gcd(max(info.height // info.low_res_size, 1), x.shape[-1])
            side = x.shape[-1] // factor
            blocks = self._pictures[which].reshape(*x.shape[:2], side, factor, side, factor)
            low_res = blocks.mean((3, 5))
        if reading["diffusion_steps"] is not None:
            x = x / np.sqrt(1 + sigmas**2)
        elif reading["prediction"] == "flow":
            x = x / (1 + sigmas)
        else:
            run = model.denoise
        labels = which % info.class_count if info.class_count else None
        return run(x, self.times(reading)[which], labels, low_res)[:, : info.channels]
