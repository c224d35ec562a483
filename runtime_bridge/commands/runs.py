"""The images that one command samples: their seeds, classes and inputs."""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from convert.plumbing.guard import Guard
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.models import Model
from runtime_bridge.binding.records import Plan
from runtime_bridge.commands import options, seeds
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.files import provenance
from runtime_bridge.files.appearance import Appearance
from runtime_bridge.files.conditions import Conditions, Size
from runtime_bridge.files.pictures import Pixels, to_nearest_pixels, to_pixels

_SHOWN_CLASSES = 64


class Run:
    """The options, checked against the model, and the batches that they come to."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.model = options.load(Model, args.model, args)
        self.base = self._conditions() if args.condition else None
        self.has_several_sizes = bool(self.base and len(self.base.sizes) > 1)
        self.classes: list[int] | None = args.labels
        if self.base and not self.classes and (self.model.info.class_count or args.classifier):
            self.classes = self.base.labels
        self.seeds = seeds.seeds_of_run(args.seed, args.num_samples, self._usual_count())
        self.count = len(self.seeds)
        self.shared = options.run_options(args)
        self._alone: dict[Size | None, Plan] = {}
        first = self.given(range(1))
        self.plan = self._planned(self._plan_of(0), self.count, first)
        for label in set(self.classes or ()):
            self.model.plan(labels=label, **first, **self.shared)
        for image in range(min(self.count, len(self.base)) if self.base else 0):
            self._plan_of(image)  # so that a size is refused before any work
        self.settings = provenance.of_run(args, self.plan)
        inputs: list[str | Path] = [
            *options.model_files(args),
            *(self.base.files if self.base else []),
        ]
        self.guard = Guard(inputs, args.overwrite)

    def _conditions(self) -> Conditions:
        info = self.model.info
        if not info.condition_channels:
            raise ArgumentError(f"{self.args.model}: the model has no condition; leave that out")
        return Conditions(self.args.condition, info)

    def given(self, images: range) -> dict[str, Any]:
        """The runner makes an upsampler's condition from the small pictures."""
        name = "low_res" if self.model.info.kind == "upsampler" else "condition"
        return {name: self.base.batch(images)} if self.base else {}

    def _plan_of(self, image: int) -> Plan:
        if (size := self.base.size(image) if self.base else None) not in self._alone:
            try:
                self._alone[size] = self.model.plan(
                    **self.given(range(image, image + 1)), **self.shared
                )
            except ArgumentError as error:
                if self.base and image:
                    raise BridgeError(f"{self.base.file(image)}: {error}") from error
                raise
        return self._alone[size]

    def _usual_count(self) -> int:
        return max(len(self.args.labels or [0]), len(self.base or [0]))

    def _planned(self, usual: Plan, count: int, given: dict[str, Any]) -> Plan:
        at_once = min(count, usual.full_batch_size)
        return self.model.plan(num_samples=at_once, **given, **self.shared)

    def work(self, images: range) -> int:
        """Passes times windows, of images of one size."""
        return self._plan_of(images.start).work * len(images)

    def check_output(self, kind: str) -> None:
        if not (base := self.base):
            return
        if self.has_several_sizes and kind != "folder":
            ((height, width), first), (size, path), *_ = base.sizes.items()
            raise BridgeError(
                f"{path}: it is {size[1]}x{size[0]}, and {first} is {width}x{height}; write a "
                "folder, or sample each size in a run of its own"
            )
        output = self.args.output
        if os.path.isdir(output) and any(path.samefile(output) for path in self.args.condition):
            raise BridgeError(f"{output}: the results would pass for inputs; write another folder")

    def name(self, image: int) -> str:
        """In a folder. An upsampler's inputs are most often named by their seeds already."""
        name = f"seed_{self.seeds[image]:06}.png"
        if self.base and len(self.base.files) > 1 and self.model.info.kind != "upsampler":
            return f"{self.base.file(image).stem}_{name}"
        return name

    def record(self, images: range) -> dict[str, str]:
        """What the PNG of these images says of them."""
        seed = seeds.recorded(self.seeds[images.start : images.stop])
        own = provenance.of_images(seed, self.labels(images), self._inputs(images))
        return self.settings | {"size": self._plan_of(images.start).settings["size"]} | own

    def appearance(self, images: range) -> Appearance:
        """An upsampler's result has the colours of its input, and is as large on paper."""
        info, base = self.model.info, self.base
        if not base or info.kind != "upsampler":
            return Appearance()
        first, *others = {base.appearance(image) for image in images[: len(base)]}
        if any(first.colours != other.colours for other in others):  # no one profile fits them
            return Appearance()
        if first.channels not in (None, info.picture_channels):
            first = replace(first, profile=b"")
        if others:
            return replace(first, density=(0, 0))
        plan, (height, width) = self._plan_of(images.start), base.size(images.start)
        return first.enlarged(plan.width / width, plan.height / height)

    def identity(self) -> dict[str, str]:
        """The record of the whole run, without a class for each image."""
        whole = provenance.of_images(
            seeds.recorded(self.seeds), self.classes, self._inputs(range(self.count))
        )
        return self.settings | whole | {"number of samples": str(self.count)}

    def _inputs(self, images: range) -> Iterator[Floats] | None:
        if not (base := self.base):
            return None
        return (base.batch(range(i, i + 1)) for i in images[: len(base)])

    def labels(self, images: range) -> list[int] | None:
        return seeds.labels(
            self.seeds, images, self.classes, self.plan.class_count, self.model.info.null_class
        )

    def calls(self, images: range) -> Iterator[tuple[range, dict[str, Any]]]:
        """The images that one call can make, and where it starts."""
        stretches = list(seeds.stretches(self.seeds, images))
        if len(stretches) > 1 and not (self.plan.adds_noise or self.base):
            yield images, self._from_noise(images)
        else:
            yield from ((some, {"seed": self.seeds[some.start]}) for some in stretches)

    def _noise(self, image: int) -> Floats:
        scale = self.model.info.picture_scale
        height, width = self.plan.height // scale, self.plan.width // scale
        return self.model.noise(self.seeds[image], height=height, width=width)

    def _from_noise(self, images: range) -> dict[str, Any]:
        noise = np.concatenate([*map(self._noise, images)])
        return {"noise": noise, "height": None, "width": None}

    def sample(self, images: range, progress: options.Progress, **more: Any) -> Pixels:
        made = [
            self.model.sample(
                len(some),
                labels=self.labels(some),
                progress=options.part_of(progress, self.work(range(images.start, some.start)), 0),
                **self.given(some),
                **self.shared | start | more,
            )
            for some, start in self.calls(images)
        ]
        return (to_nearest_pixels if self.model.info.rounds else to_pixels)(np.concatenate(made))

    def pixels_of(self, estimates: Floats) -> Pixels:
        """Of what a callback is shown."""
        info = self.model.info
        if info.is_latent:
            pictures = self.model.decode(estimates)
        else:
            pictures = (estimates - info.black) * (2 / (info.white - info.black)) - 1
        return to_pixels(pictures[..., : self.plan.height, : self.plan.width])

    def warnings(self) -> Iterator[str]:
        plan, info = self.plan, self.model.info
        height, width = info.height * info.picture_scale, info.width * info.picture_scale
        if info.kind == "unet" and plan.height * plan.width > 3 * height * width:
            yield (
                f"note: the model was trained at {width}x{height}, and far above that "
                "gives texture rather than pictures; sample at its own size, then use `adm upscale`"
            )

    def summary(self, seconds: float) -> Iterator[str]:
        plan = self.plan
        if plan.class_count and not self.args.labels:
            origin = "the input" if self.classes else "the seeds"
            shown = ", ".join(map(str, self.labels(range(self.count)[:_SHOWN_CLASSES]) or []))
            yield f"classes, from {origin}: {shown}{' and more' * (self.count > _SHOWN_CLASSES)}"
        if self.model.info.fitted_passes and plan.sampler != "fitted" and not self.args.sampler:
            yield "the fitted sampler is for another size, steps or guidance, so the usual one ran"
        images = "1 image" if self.count == 1 else f"{self.count} images"
        size = "several sizes" if self.has_several_sizes else f"{plan.width}x{plan.height}"
        yield (
            f"wrote {self.args.output}: {images} of {size}, "
            f"{seeds.described(self.seeds)}, {plan.steps} {plan.sampler} steps, "
            f"{seconds:.1f} s on {options.hardware(self.model)}"
        )


class Interpolation(Run):
    """Its images start from noise between that of each seed and the next."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        if self.count < 2 or (self.base and len(self.base) > 1):
            raise ArgumentError("--interpolate needs two seeds or more, and at most one input")
        self.stride = args.interpolate + 1
        self.classes = self.classes or super().labels(range(1))
        self.count = (self.count - 1) * self.stride + 1
        seeds.check_count(self.count)
        self.settings["interpolate"] = str(args.interpolate)

    def _usual_count(self) -> int:
        return 2

    def _planned(self, usual: Plan, count: int, given: dict[str, Any]) -> Plan:
        if not self.args.classifier:  # given noise, the library avoids what would wash it out
            self.plan, self._alone = usual, {}
            start = {"image": Run._noise(self, 0), "height": None, "width": None}
            self.shared["sampler"] = self.model.plan(**given, **self.shared | start).sampler
        return super()._planned(usual, count * (1 + self.args.interpolate), given)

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
