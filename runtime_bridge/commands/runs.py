"""The images that one command samples: their seeds, classes and inputs."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from convert.plumbing.guard import Guard
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.models import Model
from runtime_bridge.binding.records import Plan
from runtime_bridge.commands import options, seeds
from runtime_bridge.errors import ArgumentError
from runtime_bridge.files import provenance
from runtime_bridge.files.base_samples import read_base_samples
from runtime_bridge.files.pictures import Pixels, to_nearest_pixels, to_pixels

_SHOWN_CLASSES = 64


class Run:
    """The options, checked against the model, and the batches that they come to."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.model = options.load(Model, args.model, args)
        self.base = args.low_res and read_base_samples(args.low_res, self.model.info.channels)
        self.classes: list[int] | None = args.labels
        if self.base and not self.classes and (self.model.info.class_count or args.classifier):
            self.classes = self.base.labels
        self.seeds = seeds.seeds_of_run(args.seed, args.num_samples, self._usual_count())
        self.count = len(self.seeds)
        self.shared = options.run_options(args)
        low_res = self.base.batch(range(1)) if self.base else None
        self.plan = self._planned(
            self.model.plan(low_res=low_res, **self.shared), self.count, low_res
        )
        for label in set(self.classes or ()):
            self.model.plan(labels=label, low_res=low_res, **self.shared)
        self.settings = provenance.of_run(args, self.plan)
        inputs: list[str | Path] = [
            *options.model_files(args),
            *(self.base.files if self.base else []),
        ]
        self.guard = Guard(inputs, args.overwrite)

    def _usual_count(self) -> int:
        return max(len(self.args.labels or [0]), len(self.base.images) if self.base else 1)

    def _planned(self, usual: Plan, count: int, low_res: Floats | None) -> Plan:
        at_once = min(count, usual.full_batch_size)
        return self.model.plan(num_samples=at_once, low_res=low_res, **self.shared)

    def record(self, images: range) -> dict[str, str]:
        """What the PNG of these images says of them."""
        seed = seeds.recorded(self.seeds[images.start : images.stop])
        return self.settings | provenance.of_images(seed, self.labels(images), self._inputs(images))

    def identity(self) -> dict[str, str]:
        """The record of the whole run, without a class for each image."""
        whole = provenance.of_images(
            seeds.recorded(self.seeds), self.classes, self._inputs(range(self.count))
        )
        return self.settings | whole | {"number of samples": str(self.count)}

    def _inputs(self, images: range) -> Iterator[Floats] | None:
        if not (base := self.base):
            return None
        return (base.batch(range(i, i + 1)) for i in images[: len(base.images)])

    def labels(self, images: range) -> list[int] | None:
        return seeds.labels(self.seeds, images, self.classes, self.plan.class_count)

    def calls(self, images: range) -> Iterator[tuple[range, dict[str, Any]]]:
        """The images that one call can make, and where it starts."""
        stretches = list(seeds.stretches(self.seeds, images))
        if len(stretches) > 1 and not self.plan.adds_noise:
            yield images, self._from_noise(images)
        else:
            yield from ((some, {"seed": self.seeds[some.start]}) for some in stretches)

    def _noise(self, image: int) -> Floats:
        return self.model.noise(self.seeds[image], height=self.plan.height, width=self.plan.width)

    def _from_noise(self, images: range) -> dict[str, Any]:
        noise = np.concatenate([*map(self._noise, images)])
        return {"noise": noise, "height": None, "width": None}

    def sample(self, images: range, progress: options.Progress, **more: Any) -> Pixels:
        made = [
            self.model.sample(
                len(some),
                labels=self.labels(some),
                low_res=self.base.batch(some) if self.base else None,
                progress=options.part_of(
                    progress, (some.start - images.start) * self.plan.passes, 0
                ),
                **self.shared | start | more,
            )
            for some, start in self.calls(images)
        ]
        return (to_nearest_pixels if self.model.info.rounds else to_pixels)(np.concatenate(made))

    def pixels_of(self, estimates: Floats) -> Pixels:
        """Of what a callback is shown."""
        info = self.model.info
        return to_pixels((estimates - info.black) * (2 / (info.white - info.black)) - 1)

    def warnings(self) -> Iterator[str]:
        plan, info = self.plan, self.model.info
        if info.kind == "unet" and plan.height * plan.width > 3 * info.height * info.width:
            yield (
                f"note: the model was trained at {info.width}x{info.height}, and far above that "
                "gives texture rather than pictures; sample at its own size, then use `adm upscale`"
            )

    def summary(self, seconds: float) -> Iterator[str]:
        plan = self.plan
        if plan.class_count and not self.args.labels:
            origin = "the input" if self.classes else "the seeds"
            shown = ", ".join(map(str, self.labels(range(self.count)[:_SHOWN_CLASSES]) or []))
            yield f"classes, from {origin}: {shown}{' and more' * (self.count > _SHOWN_CLASSES)}"
        images = "1 image" if self.count == 1 else f"{self.count} images"
        yield (
            f"wrote {self.args.output}: {images} of {plan.width}x{plan.height}, "
            f"{seeds.described(self.seeds)}, {plan.steps} {plan.sampler} steps, "
            f"{seconds:.1f} s on {options.hardware(self.model)}"
        )


class Interpolation(Run):
    """Its images start from noise between that of each seed and the next."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        if self.count < 2 or (self.base and len(self.base.images) > 1):
            raise ArgumentError("--interpolate needs two seeds or more, and at most one input")
        self.stride = args.interpolate + 1
        self.classes = self.classes or super().labels(range(1))
        self.count = (self.count - 1) * self.stride + 1
        seeds.check_count(self.count)
        self.settings["interpolate"] = str(args.interpolate)

    def _usual_count(self) -> int:
        return 2

    def _planned(self, usual: Plan, count: int, low_res: Floats | None) -> Plan:
        if not self.args.classifier:  # given noise, the library avoids what would wash it out
            noise = self.model.noise()
            given = self.shared | {"height": None, "width": None}
            self.shared["sampler"] = self.model.plan(image=noise, low_res=low_res, **given).sampler
        return super()._planned(usual, count * (1 + self.args.interpolate), low_res)

    def labels(self, images: range) -> list[int] | None:
        """Each image has the class of the nearest seed."""
        nearest = (round(i / self.stride) for i in images)
        return [self.classes[i % len(self.classes)] for i in nearest] if self.classes else None

    def _noise(self, image: int) -> Floats:
        first, part = divmod(image, self.stride)
        if part == 0:
            return super()._noise(first)
        return seeds.between(super()._noise(first), super()._noise(first + 1), part / self.stride)

    def calls(self, images: range) -> Iterator[tuple[range, dict[str, Any]]]:
        """Any later noise is the same for all images, or they would flicker."""
        for some in [range(i, i + 1) for i in images] if self.plan.adds_noise else [images]:
            yield some, self._from_noise(some) | {"seed": self.seeds[-1] + 1}
