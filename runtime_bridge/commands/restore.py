"""adm inpaint, upscale, colorize, deblur and edit"""

import argparse
import functools
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from convert.plumbing.atomic import remove_leftovers, writing
from convert.plumbing.errors import UsageError, blaming
from convert.plumbing.guard import Guard
from convert.plumbing.terminal import progress_bar, say
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.models import Model
from runtime_bridge.binding.records import Plan
from runtime_bridge.commands import options, seeds
from runtime_bridge.commands.ranks import refuse_several_ranks
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.files import provenance
from runtime_bridge.files.kernels import read_kernel
from runtime_bridge.files.masks import Mask, mask_from_picture, transparent_pixels
from runtime_bridge.files.outputs import kind_of_output, require_grid_size, save_png
from runtime_bridge.files.pictures import (
    MAX_PIXELS,
    Picture,
    Pixels,
    enlarged,
    grid,
    picture_files,
    read_picture,
    read_record,
    require_png_channels,
    to_nearest_pixels,
)

_MOST_IMAGES = 1_000_000
_PIXELS_AT_ONCE = 1 << 22  # of the variations of one picture


def add_arguments(parser: argparse.ArgumentParser, task: str) -> None:
    options.add_model_options(parser)
    parser.set_defaults(task=task, mask=None, kernel=None)
    add = parser.add_argument
    add("image", metavar="IMAGE", type=Path, help="a PNG, JPEG or WebP image, or a folder of them")
    add("-o", "--output", metavar="OUT", required=True, help="a .png, or a folder")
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


@dataclass(frozen=True)
class _Job:
    """One picture, and its variations."""

    images: range  # their numbers in the run
    source: Path
    mask: Path | None
    targets: list[Path]  # one for each, or one grid for all


def _by_stem(files: list[Path]) -> defaultdict[str, list[Path]]:
    named = defaultdict(list)
    for path in files:
        named[path.stem].append(path)
    return named


def _in_the_way(path: Path, source: Path) -> BridgeError:
    return BridgeError(
        f"{path}: it is named like a result of {source.name}, but comes from another input; "
        "rename it, or write to another folder"
    )


def _sources(args: argparse.Namespace) -> list[Path]:
    """In a folder that is also the output, every picture but our results of the others."""
    files = picture_files([args.image])
    by_stem = _by_stem(files)
    mark_of = functools.cache(lambda source: provenance.of_source(read_picture(source)).items())

    def is_result(path: Path) -> bool:
        stems = dict.fromkeys([path.stem, re.sub(r"_seed_\d+$", "", path.stem)])
        sources = [other for stem in stems for other in by_stem[stem] if other != path]
        if not (path.suffix == ".png" and sources and (record := read_record(path))):
            return False
        if not any(mark_of(source) <= record.items() for source in sources):
            raise _in_the_way(path, sources[0])
        return True

    with blaming(args.image):
        is_output = os.path.isdir(args.output) and args.image.samefile(args.output)
        return [path for path in files if not (is_output and is_result(path))]


def _masks(sources: list[Path], given: Path | None) -> Iterator[Path | None]:
    if given is None or not given.is_dir():
        yield from (given for _ in sources)
        return
    by_stem = _by_stem(picture_files([given]))
    for source in sources:
        if len(named := by_stem[source.stem]) != 1:
            raise BridgeError(
                f"{given}: it holds {len(named)} masks named like {source.name}; give it exactly "
                "one"
            )
        yield named[0]


def _jobs(args: argparse.Namespace) -> list[_Job]:
    kind, sources = kind_of_output(args.output), _sources(args)
    if kind in ("npz", "animation") or (kind == "grid" and args.image.is_dir()):
        raise BridgeError(f"{args.output}: write a folder, or for one image a .png")
    count = args.num_samples or 1
    if count * len(sources) > _MOST_IMAGES:
        raise BridgeError(f"that is past the limit of {_MOST_IMAGES:,} images; ask for fewer")
    jobs: dict[str, _Job] = {}
    for source, mask in zip(sources, _masks(sources, args.mask), strict=True):
        images = range(len(jobs) * count, (len(jobs) + 1) * count)
        endings = [f"_seed_{args.seed + i:06}" for i in images] if count > 1 else [""]
        targets = [Path(args.output, f"{source.stem}{ending}.png") for ending in endings]
        job = _Job(images, source, mask, targets if kind == "folder" else [Path(args.output)])
        if (first := jobs.setdefault(source.stem.casefold(), job)) is not job:
            raise BridgeError(
                f"{source}: it and {first.source.name} would both become {targets[0]}; rename one"
            )
    return list(jobs.values())


def _holes(job: _Job, picture: Picture, inverted: bool) -> Mask:
    if job.mask is not None:
        return mask_from_picture(read_picture(job.mask), picture, inverted)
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
    job: _Job
    picture: Picture
    options: dict[str, Any]  # all but the seed and the class
    plan: Plan  # of one image
    record: dict[str, str]


class _Restorer:
    def __init__(self, args: argparse.Namespace, jobs: list[_Job]) -> None:
        self.args, self.jobs = args, jobs
        self.seeds = range(args.seed, args.seed + jobs[-1].images.stop)
        self.is_typed = kind_of_output(args.output) == "grid"
        self.model = options.load(Model, args.model, args)
        kernel = args.kernel and read_kernel(args.kernel)
        if kernel is not None:
            self._check_kernel(kernel)
        self.shared = options.run_options(args) | {"task": args.task, "kernel": kernel}
        self.factor = self._on_one_pixel(**self.shared).height if args.task == "upscale" else 1
        pictures = (path for job in jobs for path in (job.source, job.mask, args.kernel) if path)
        self.guard = Guard([*options.model_files(args), *pictures], args.overwrite)
        self.prepare = functools.lru_cache(1)(self._prepare)
        self.plan = self.prepare(0).plan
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
        picture = read_picture(job.source)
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
        plan = self.model.plan(**chosen, num_samples=len(args.labels or [0]), labels=args.labels)
        plan = replace(plan, work=plan.work // len(args.labels or [0]))
        shown = picture.appearance.profile, *picture.appearance.chunks().values()
        record = source | provenance.of_inputs(
            [image, picture.alpha, mask, chosen["kernel"], *shown]
        )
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
                    raise _in_the_way(path, source)

    def unfinished(self) -> dict[int, int]:
        """The work of each job that is left. A bad picture or a file in the way is refused."""
        left = {}
        for index, job in enumerate(self.jobs):
            prepared = self.prepare(index)
            if self.is_typed:
                require_grid_size(job.targets[0], len(job.images), prepared.plan)
                self.guard.claim(job.targets[0], provenance.unless_our_png)
            finished = [
                not self.is_typed
                and provenance.is_finished(self.guard, path, self.record(prepared, range(i, i + 1)))
                for i, path in zip(job.images, job.targets, strict=False)
            ]
            if not self.is_typed:
                self._spare_neighbours(prepared)
            if not all(finished):
                left[index] = prepared.plan.work * len(job.images)
        if not self.is_typed:
            with writing(folder := Path(self.args.output)):
                folder.mkdir(exist_ok=True)
            remove_leftovers(folder, (path.name for job in self.jobs for path in job.targets))
        return left

    def variations(self, prepared: _Prepared, progress: options.Progress) -> Iterator[Pixels]:
        plan, images, alpha = prepared.plan, prepared.job.images, prepared.picture.alpha
        if alpha is not None:
            alpha = enlarged(alpha, self.factor)
            if (mask := prepared.options["mask"]) is not None:
                alpha = alpha.copy()
                alpha[mask] = 255
        count = max(1, min(plan.full_batch_size, _PIXELS_AT_ONCE // (plan.height * plan.width)))
        for first in range(0, len(images), count):
            some = images[first : first + count]
            restored = self.model.restore(
                **prepared.options,
                num_samples=len(some),
                seed=self.seeds[some.start],
                labels=self.labels(some),
                progress=options.part_of(progress, first * plan.work, 0),
            )
            for pixels in to_nearest_pixels(_as_profiled(restored, prepared.picture)):
                yield pixels if alpha is None or alpha.min() == 255 else np.dstack([pixels, alpha])

    def restore(self, index: int, progress: options.Progress) -> None:
        prepared = self.prepare(index)
        job, results = prepared.job, self.variations(prepared, progress)
        appearance = prepared.picture.appearance.enlarged(self.factor)
        if self.is_typed:
            pixels, record = grid(np.stack(list(results))), self.record(prepared, job.images)
            save_png(self.guard, job.targets[0], pixels, record, True, appearance)
            return
        for i, target, pixels in zip(job.images, job.targets, results, strict=True):
            record = self.record(prepared, range(i, i + 1))
            save_png(self.guard, target, pixels, record, False, appearance)

    def summary(self, seconds: float) -> Iterator[str]:
        args, count = self.args, len(self.seeds)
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
    restorer = _Restorer(args, _jobs(args))
    left, started = restorer.unfinished(), time.monotonic()
    if (done := len(restorer.jobs) - len(left)) and not args.quiet:
        say([f"carrying on after {done} of {len(restorer.jobs)} images"])
    before, total = 0, sum(left.values())
    with progress_bar(args.quiet, unit="pass", desc=args.task) as progress:
        for index, work in left.items():
            restorer.restore(index, options.part_of(progress, before, total))
            before += work
    if not args.quiet:
        say(restorer.summary(time.monotonic() - started))
    return 0
