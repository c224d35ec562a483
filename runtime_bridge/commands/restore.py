"""adm inpaint, upscale, colorize, deblur, denoise and edit"""

import argparse
import functools
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.plumbing.atomic import remove_leftovers, writing
from convert.plumbing.errors import UsageError, blaming
from convert.plumbing.guard import Guard
from convert.plumbing.terminal import progress_bar, say
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.models import Model
from runtime_bridge.binding.records import Plan
from runtime_bridge.commands import options, seeds
from runtime_bridge.commands.ranks import refuse_several_ranks
from runtime_bridge.commands.restore_jobs import Job, in_the_way, list_jobs
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.files import provenance
from runtime_bridge.files.archives import is_array
from runtime_bridge.files.kernels import read_kernel
from runtime_bridge.files.masks import Mask, mask_from_picture, read_mask, transparent_pixels
from runtime_bridge.files.measurements import Inputs, unless_our_results, write_results
from runtime_bridge.files.outputs import kind_of_output, require_grid_size, save_png
from runtime_bridge.files.pictures import (
    MAX_PIXELS,
    Picture,
    enlarged,
    grid,
    read_record,
    require_png_channels,
    to_deep_pixels,
    to_nearest_pixels,
)

_PIXELS_AT_ONCE = 1 << 22  # of the variations of one picture


def add_arguments(parser: argparse.ArgumentParser, task: str) -> None:
    options.add_model_options(parser)
    parser.set_defaults(task=task, mask=None, kernel=None)
    add = parser.add_argument
    add(
        "image",
        metavar="IMAGE",
        type=Path,
        help="a PNG, JPEG, WebP, .npy or .npz file, or a folder of them",
    )
    add(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="a .png, a folder, or an .npz of floats",
    )
    add("--mean", action="store_true", help="write the mean of the --num-samples results")
    if task == "inpaint":
        add(
            "--mask",
            type=Path,
            help=(
                "white is regenerated and black is kept; or a folder of masks, named like the "
                "images (default: the transparent pixels)"
            ),
        )
        add("--invert-mask", action="store_true", help="black is regenerated, as in RePaint")
    if task == "deblur":
        add(
            "--kernel",
            metavar="FILE",
            type=Path,
            help="in place of --blur: a picture, white on black, or an .npy file",
        )
    options.add_run_options(parser, task)


def _holes(job: Job, picture: Picture, inverted: bool) -> Mask:
    if job.mask is not None:
        return mask_from_picture(read_mask(job.mask), picture, inverted)
    if inverted:
        raise ArgumentError("--invert-mask needs --mask; give one")
    return transparent_pixels(picture)


def _as_profiled(images: Floats, picture: Picture) -> Floats:
    """A PNG may hold only a profile of its own channels."""
    if (channels := picture.appearance.channels) is None or channels == images.shape[1]:
        return images
    grey: Floats = images.mean(axis=1, keepdims=True)
    return grey.repeat(channels, axis=1)


@dataclass(frozen=True)
class _Prepared:
    job: Job
    picture: Picture
    options: dict[str, Any]  # all but the seed and the class
    plan: Plan  # of one image
    record: dict[str, str]


class _Restorer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.model = args, options.load(Model, args.model, args)
        self.inputs = Inputs(self.model.info.picture_channels)
        self.jobs = jobs = list_jobs(args, self.inputs)
        self.seeds = seeds.seeds_of_run([args.seed], None, jobs[-1].images.stop)
        self.kind = kind_of_output(args.output)
        kernel = args.kernel and read_kernel(args.kernel)
        if kernel is not None:
            self._check_kernel(kernel)
        self.shared = options.run_options(args) | {"task": args.task, "kernel": kernel}
        self.factor = self._on_one_pixel(**self.shared).height if args.task == "upscale" else 1
        pictures = (path for job in jobs for path in (job.source, job.mask, args.kernel) if path)
        self.guard = Guard([*options.model_files(args), *pictures], args.overwrite)
        self.prepare = functools.lru_cache(1)(self._prepare)
        self.plan = self.prepare(0).plan
        if self.kind != "npz":
            require_png_channels(self.plan.channels)
        if self.plan.class_count and not args.labels:
            raise ArgumentError(
                f"{args.classifier or args.model}: it needs the class of what the picture shows; "
                f"give --class, from 0 to {self.plan.class_count - 1}"
            )

    def _on_one_pixel(self, **chosen: Any) -> Plan:
        return self.model.plan(
            image=np.zeros((1, self.model.info.picture_channels, 1, 1)), **chosen
        )

    def _check_kernel(self, kernel: Floats) -> None:
        try:
            self._on_one_pixel(task="deblur", kernel=kernel)
        except ArgumentError as error:
            raise BridgeError(f"{self.args.kernel}: {error}") from error

    def _prepare(self, index: int) -> _Prepared:
        args, job = self.args, self.jobs[index]
        picture = self.inputs.read(job.source, job.index)
        if picture.colour[0].size * self.factor**2 > MAX_PIXELS:
            raise BridgeError(
                f"{job.source}: enlarged, it is past the limit of {MAX_PIXELS:,} pixels; crop it, "
                "or lower the factor"
            )
        source = provenance.of_source(picture)
        if args.task == "colorize":
            picture = picture.for_colouring()
            image = picture.colour
        else:
            image = picture.planes(self.model.info.picture_channels)
        mask = _holes(job, picture, args.invert_mask) if args.task == "inpaint" else None
        chosen = self.shared | {"image": image[None], "mask": mask}
        try:
            plan = self.model.plan(
                **chosen, num_samples=len(args.labels or [0]), labels=args.labels
            )
        except ArgumentError as error:
            if not is_array(job.source):  # a picture's values cannot be at fault
                raise
            raise ArgumentError(f"{job.source}: {error}") from error
        plan = replace(plan, work=plan.work // len(args.labels or [0]))
        shown = picture.appearance.profile, *picture.appearance.chunks().values()
        record = source | provenance.of_inputs(
            [image, picture.alpha, mask, chosen["kernel"], *shown]
        )
        if args.mean:
            record["mean_of"] = str(len(job.images))
        return _Prepared(job, picture, chosen, plan, provenance.of_run(args, plan) | record)

    def labels(self, images: range) -> list[int] | None:
        return seeds.labels(self.seeds, images, self.args.labels)

    def record(self, prepared: _Prepared, images: range) -> dict[str, str]:
        own = provenance.of_images(self.seeds[images.start], self.labels(images), None)
        return prepared.record | own

    def _spare_neighbours(self, prepared: _Prepared) -> None:
        """Beside a source, even --overwrite replaces only results of that source."""
        source, mark = prepared.job.source, prepared.record["source_checksum"]
        for path in prepared.job.targets:
            with blaming(path):
                is_beside = path.exists() and path.parent.samefile(source.parent)
                if is_beside and read_record(path).get("source_checksum") != mark:
                    raise in_the_way(path, source)

    def _shares(self, job: Job) -> list[range]:
        """The images that make up each result."""
        return [job.images] if self.args.mean else [range(i, i + 1) for i in job.images]

    def _claim(self, prepared: _Prepared) -> bool:
        """Whether the job is finished already."""
        job, plan = prepared.job, prepared.plan
        if self.kind == "folder":
            finished = [
                provenance.is_finished(self.guard, path, self.record(prepared, images))
                for images, path in zip(self._shares(job), job.targets, strict=True)
            ]
            self._spare_neighbours(prepared)
            return all(finished)
        if self.kind == "grid":
            require_grid_size(job.targets[0], len(self._shares(job)), plan)
            self.guard.claim(job.targets[0], provenance.unless_our_png)
        elif (plan.height, plan.width) != (self.plan.height, self.plan.width):
            raise BridgeError(
                f"{job.source}: its size is not that of {self.jobs[0].source.name}, and an .npz "
                "holds one size; write a folder"
            )
        return False

    def unfinished(self) -> dict[int, int]:
        """The work of each job that is left. A bad picture or a file in the way is refused."""
        left = {}
        for index, job in enumerate(self.jobs):
            if not self._claim(prepared := self.prepare(index)):
                left[index] = prepared.plan.work * len(job.images)
        if self.kind == "npz":
            self.guard.claim(self.args.output, unless_our_results)
        if self.kind == "folder":
            with writing(folder := Path(self.args.output)):
                folder.mkdir(exist_ok=True)
            remove_leftovers(folder, (path.name for job in self.jobs for path in job.targets))
        return left

    def _variations(self, prepared: _Prepared, progress: options.Progress) -> Iterator[Floats]:
        plan, images = prepared.plan, prepared.job.images
        count = max(1, min(plan.full_batch_size, _PIXELS_AT_ONCE // (plan.height * plan.width)))
        for first in range(0, len(images), count):
            some = images[first : first + count]
            yield from self.model.restore(
                **prepared.options,
                num_samples=len(some),
                seed=self.seeds[some.start],
                labels=self.labels(some),
                progress=options.part_of(progress, first * plan.work, 0),
            )

    def _results(self, prepared: _Prepared, progress: options.Progress) -> Iterator[Floats]:
        variations = self._variations(prepared, progress)
        if not self.args.mean:
            return variations
        total = sum((image.astype(np.float64) for image in variations), np.zeros(1))
        return iter([(total / len(prepared.job.images)).astype(np.float32)])

    def _pixels(self, prepared: _Prepared, image: Floats) -> NDArray[Any]:
        picture = prepared.picture
        to_pixels = to_deep_pixels if picture.is_deep else to_nearest_pixels
        pixels: NDArray[Any] = to_pixels(_as_profiled(image[None], picture))[0]
        if picture.alpha is None:
            return pixels
        alpha = enlarged(picture.alpha, self.factor).astype(pixels.dtype)
        if (mask := prepared.options["mask"]) is not None:
            alpha[mask] = 255
        return (
            pixels
            if alpha.min() == 255
            else np.dstack([pixels, alpha * (257 if picture.is_deep else 1)])
        )

    def _write_pictures(self, prepared: _Prepared, progress: options.Progress) -> None:
        job = prepared.job
        results = (self._pixels(prepared, image) for image in self._results(prepared, progress))
        appearance = prepared.picture.appearance.enlarged(self.factor, self.factor)
        if self.kind == "grid":
            pixels, record = grid(np.stack(list(results))), self.record(prepared, job.images)
            save_png(self.guard, job.targets[0], pixels, record, True, appearance)
            return
        for images, target, pixels in zip(self._shares(job), job.targets, results, strict=True):
            save_png(self.guard, target, pixels, self.record(prepared, images), False, appearance)

    def restore(self, jobs: dict[int, options.Progress]) -> None:
        if self.kind != "npz":
            for index, progress in jobs.items():
                self._write_pictures(self.prepare(index), progress)
            return
        count = len(jobs) * len(self._shares(self.jobs[0]))
        record = self.record(self.prepare(0), range(len(self.seeds)))
        results = (image for i in jobs for image in self._results(self.prepare(i), jobs[i]))
        with self.guard.replacing(self.args.output, unless_our_results, durable=True) as file:
            write_results(file, count, results, record)

    def summary(self, seconds: float) -> Iterator[str]:
        args, count = self.args, len(self.seeds)
        count = len(self.jobs) if args.mean else count
        images = "1 image" if count == 1 else f"{count} images"
        strength = f", strength {self.plan.strength:.2g}" if args.task == "edit" else ""
        yield (
            f"wrote {args.output}: {images}, {seeds.described(self.seeds)}{strength}, "
            f"{seconds:.1f} s on {options.hardware(self.model)}"
        )


def run_command(args: argparse.Namespace) -> int:
    refuse_several_ranks()
    if args.task == "deblur" and (args.kernel is None) == (args.blur is None):
        raise UsageError("give either --blur SIGMA or --kernel FILE")
    if args.mean and args.num_samples is None:
        raise UsageError("--mean needs --num-samples; give the number of results to average")
    restorer = _Restorer(args)
    left, started = restorer.unfinished(), time.monotonic()
    if (done := len(restorer.jobs) - len(left)) and not args.quiet:
        say([f"carrying on after {done} of {len(restorer.jobs)} images"])
    *befores, total = itertools.accumulate(left.values(), initial=0)
    with progress_bar(args.quiet, unit="pass", desc=args.task) as progress:
        restorer.restore(
            {
                index: options.part_of(progress, before, total)
                for index, before in zip(left, befores, strict=False)
            }
        )
    if not args.quiet:
        say(restorer.summary(time.monotonic() - started))
    return 0
