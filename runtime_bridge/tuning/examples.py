"""A model's runs from some seeds, each with its class and its condition."""

from collections.abc import Callable
from typing import Any

import numpy as np

from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.models import Model, label_of_seed
from runtime_bridge.binding.request import Step
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.conditions import Conditions
from runtime_bridge.tuning.fitting import Walk


def _cropped(conditions: Conditions, seed: int, height: int, width: int) -> Floats:
    rows, columns = conditions.size(seed)
    if rows < height or columns < width:
        raise BridgeError(
            f"{conditions.file(seed)}: it is {columns}x{rows}; give examples of at least the size "
            f"of training, {width}x{height}"
        )
    top, left = np.random.default_rng(seed).integers([rows - height + 1, columns - width + 1])
    return conditions.batch([seed])[..., top : top + height, left : left + width]


class Examples:
    """`advance` is told of each pass of each image."""

    def __init__(
        self,
        model: Model,
        seeds: range,
        conditions: Conditions | None,
        advance: Callable[[int], None],
    ) -> None:
        self._model, self._seeds, self._advance = model, seeds, advance
        info = model.info
        self._labels = None
        if info.class_count:
            self._labels = [label_of_seed(s, info.class_count, info.null_class) for s in seeds]
        self._given: dict[str, Any] = {}
        if conditions:
            side = info.low_res_size
            size = (side, side) if side else (info.height, info.width)
            crops = np.concatenate([_cropped(conditions, seed, *size) for seed in seeds])
            self._given["low_res" if side else "condition"] = crops
        self.plan = model.plan(num_samples=len(seeds), **self._given)
        self.noise = np.concatenate([model.noise(seed) for seed in seeds])

    def pictures(self, **options: Any) -> Floats:
        counted = [0]

        def progress(done: int, _total: int) -> None:
            self._advance(done - counted[0])
            counted[0] = done

        return self._model.sample(
            len(self._seeds),
            self._seeds.start,
            labels=self._labels,
            batch_size=self.plan.batch_size,
            progress=progress,
            **self._given | options,
        )

    def pictures_of(self, x: Floats) -> Floats:
        """As a run ends, from its last state."""
        info = self._model.info
        if info.is_latent:
            return np.concatenate([self._model.decode(latent[None]) for latent in x])
        return (x - info.black) * (2 / (info.white - info.black)) - 1

    def walk(self, steps: int, **options: Any) -> Walk:
        states, estimates = np.empty((2, steps, *self.noise.shape), np.float32)
        sigmas = [0.0] * steps

        def keep(step: Step) -> None:
            place = step.index, slice(step.first_image, step.first_image + len(step.x))
            sigmas[step.index], states[place], estimates[place] = step.sigma, step.x, step.x0

        self.pictures(steps=steps, callback=keep, **options)
        return Walk(self.noise, sigmas, list(states), list(estimates))

    def denoise(self, x: Floats, sigma: float) -> Floats:
        """As a sampler has it."""
        info, estimates = self._model.info, []
        for first in range(0, len(x), self.plan.batch_size):
            some = slice(first, first + self.plan.batch_size)
            given = {name: values[some] for name, values in self._given.items()}
            if "low_res" in given:  # which a single pass takes in the network's range
                given["low_res"] = (
                    info.black + (given["low_res"] + 1) * (info.white - info.black) / 2
                )
            labels = self._labels and self._labels[some]
            estimates.append(self._model.denoise(x[some], sigma, labels, **given))
            self._advance(len(estimates[-1]))
        x0 = np.concatenate(estimates)
        return x0.clip(info.black, info.white) if self._model.schedule.clip_denoised else x0
