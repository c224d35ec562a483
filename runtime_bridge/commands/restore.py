"""python -m runtime_bridge inpaint, upscale, colorize and edit"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convert.plumbing.atomic import remove_leftovers, writing
from convert.plumbing.errors import blaming, some_of
from convert.plumbing.guard import Guard
from convert.plumbing.terminal import progress_bar, say
from runtime_bridge.binding.models import Model, label_of_seed
from runtime_bridge.binding.records import Plan
from runtime_bridge.commands import options
from runtime_bridge.commands.ranks import refuse_several_ranks
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.files import provenance
from runtime_bridge.files.masks import Mask, mask_from_picture, transparent_pixels
from runtime_bridge.files.outputs import kind_of_output, save_png
from runtime_bridge.files.pictures import (
    MAX_PIXELS,
    Picture,
    picture_files,
    read_picture,
    read_record,
    require_png_channels,
    to_nearest_pixels,
)


def add_arguments(parser: argparse.ArgumentParser, task: str) -> None:
    options.add_model_options(parser)
    parser.set_defaults(task=task, mask=None)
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
    options.add_run_options(parser, task, "num_samples", "batch_size")


@dataclass(frozen=True)
class _Job:
    index: int
    source: Path
    mask: Path | None
    target: Path


def _sources(args: argparse.Namespace) -> list[Path]:
    """In a folder that is also the output, our results of other pictures there are no inputs."""
    files = picture_files([args.image])
    if Path(args.output).resolve() != args.image.resolve():
        return files
    originals = {path.stem for path in files if path.suffix != ".png"}
    with blaming(args.image):
        return [
            path
            for path in files
            if not (path.suffix == ".png" and path.stem in originals and read_record(path))
        ]


def _masks(sources: list[Path], given: Path | None) -> Iterator[Path | None]:
    if given is None or not given.is_dir():
        yield from (given for _ in sources)
        return
    by_stem = defaultdict(list)
    for path in picture_files([given]):
        by_stem[path.stem].append(path)
    for source in sources:
        if len(named := by_stem[source.stem]) != 1:
            raise BridgeError(
                f"{given}: it holds {len(named)} masks named like {source.name}; give it exactly "
                "one"
            )
        yield named[0]


def _jobs(args: argparse.Namespace) -> list[_Job]:
    kind, sources = kind_of_output(args.output), _sources(args)
    if kind == "npz" or (kind == "grid" and args.image.is_dir()):
        raise BridgeError(f"{args.output}: write a folder, or for one image a .png")
    jobs: dict[str, _Job] = {}
    for source, mask in zip(sources, _masks(sources, args.mask), strict=True):
        target = Path(args.output, f"{source.stem}.png") if kind == "folder" else Path(args.output)
        job = _Job(len(jobs), source, mask, target)
        if (first := jobs.setdefault(target.name.casefold(), job)) is not job:
            raise BridgeError(
                f"{source}: it and {first.source.name} would both become {target}; rename one"
            )
    return list(jobs.values())


def _holes(job: _Job, picture: Picture, inverted: bool) -> Mask:
    if job.mask is not None:
        return mask_from_picture(read_picture(job.mask), picture, inverted)
    if inverted:
        raise ArgumentError("--invert-mask needs --mask; give one")
    return transparent_pixels(picture)


@dataclass(frozen=True)
class _Prepared:
    picture: Picture
    options: dict[str, Any]
    plan: Plan
    record: dict[str, str]


class _Restorer:
    def __init__(self, args: argparse.Namespace, jobs: list[_Job]) -> None:
        self.args, self.jobs = args, jobs
        self.is_typed = kind_of_output(args.output) == "grid"
        self.model = options.load(Model, args.model, args)
        self.shared = options.run_options(args) | {"task": args.task}
        self.factor = getattr(args, "factor", 1)
        pictures = (path for job in jobs for path in (job.source, job.mask) if path)
        self.guard = Guard([*options.model_files(args), *pictures], args.overwrite)
        self.plan = self.prepare(jobs[0]).plan
        require_png_channels(self.plan.channels)

    def prepare(self, job: _Job) -> _Prepared:
        args, picture = self.args, read_picture(job.source)
        if picture.colour[0].size * self.factor**2 > MAX_PIXELS:
            raise BridgeError(
                f"{job.source}: enlarged, it is past the limit of {MAX_PIXELS:,} pixels; crop it, "
                "or lower the factor"
            )
        image = (
            picture.colour if args.task == "colorize" else picture.planes(self.model.info.channels)
        )
        mask = _holes(job, picture, args.invert_mask) if args.task == "inpaint" else None
        seed = args.seed + job.index
        label = args.labels[job.index % len(args.labels)] if args.labels else None
        chosen = self.shared | {"image": image[None], "mask": mask, "seed": seed, "labels": label}
        plan = self.model.plan(**chosen)
        record = provenance.of_run(args, plan)
        labels = [label_of_seed(seed, plan.class_count) if label is None else label]
        inputs = [array for array in (image, picture.alpha, mask) if array is not None]
        record |= provenance.of_images(seed, labels if plan.class_count else None, inputs)
        return _Prepared(picture, chosen, plan, record)

    def unfinished(self) -> list[_Job]:
        """A bad picture, or a file in the way, is refused before any work is done."""
        if self.is_typed:
            self.guard.claim(self.jobs[0].target, provenance.unless_our_png)
            return self.jobs
        jobs = [
            job
            for job in self.jobs
            if not provenance.is_finished(self.guard, job.target, self.prepare(job).record)
        ]
        with writing(folder := Path(self.args.output)):
            folder.mkdir(exist_ok=True)
        remove_leftovers(folder, (job.target.name for job in self.jobs))
        return jobs

    def restore(self, job: _Job, progress: options.Progress) -> None:
        prepared, factor = self.prepare(job), self.factor
        picture, mask = prepared.picture, prepared.options["mask"]
        pixels = to_nearest_pixels(self.model.restore(**prepared.options, progress=progress))[0]
        if picture.alpha is not None:
            alpha = picture.alpha.repeat(factor, 0).repeat(factor, 1)
            if mask is not None:
                alpha[mask] = 255
            pixels = np.dstack([pixels, alpha]) if alpha.min() < 255 else pixels
        profile = picture.profile if self.plan.channels == 3 else None
        save_png(self.guard, job.target, pixels, prepared.record, self.is_typed, profile)

    def summary(self, seconds: float) -> Iterator[str]:
        args, count = self.args, len(self.jobs)
        seeds = range(args.seed, args.seed + count)
        if (classes := self.plan.class_count) and not args.labels:
            chosen = some_of(label_of_seed(seed, classes) for seed in seeds)
            yield f"class, from the seed: {chosen}; --class names what the image shows"
        images = "1 image" if count == 1 else f"{count} images"
        strength = f", strength {self.plan.strength:.2g}" if args.task == "edit" else ""
        yield (
            f"wrote {args.output}: {images}, {options.describe_seeds(seeds)}{strength}, "
            f"{seconds:.1f} s on {options.hardware(self.model)}"
        )


def run_command(args: argparse.Namespace) -> int:
    refuse_several_ranks()
    restorer = _Restorer(args, _jobs(args))
    jobs, started, steps = restorer.unfinished(), time.monotonic(), restorer.plan.steps
    if (done := len(restorer.jobs) - len(jobs)) and not args.quiet:
        say([f"carrying on after {done} of {len(restorer.jobs)} images"])
    with progress_bar(args.quiet, unit="step", desc=args.task) as progress:
        for index, job in enumerate(jobs):
            restorer.restore(job, options.part_of(progress, index * steps, len(jobs) * steps))
    if not args.quiet:
        say(restorer.summary(time.monotonic() - started))
    return 0
