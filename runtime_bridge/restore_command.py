"""python -m runtime_bridge inpaint, upscale, colorize and edit"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.output.atomic import check_target, replacing, writing
from convert.terminal import progress_bar, say
from runtime_bridge import options
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.models import Model, label_of_seed
from runtime_bridge.outputs import kind_of_output, png_record
from runtime_bridge.pictures import (
    MAX_PIXELS,
    Picture,
    picture_files,
    read_picture,
    to_nearest_pixels,
    write_png,
)
from runtime_bridge.ranks import refuse_several_ranks

Mask = NDArray[np.bool_]  # [height, width], true where pixels are generated

_TASK_OPTIONS = ("factor", "noise_level", "resample", "strength", "sampler")


def add_arguments(parser: argparse.ArgumentParser, task: str) -> None:
    options.add_model_options(parser)
    parser.set_defaults(task=task, mask=None, **dict.fromkeys(_TASK_OPTIONS))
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
    if task == "upscale":
        add("--factor", metavar="N", type=options.whole_number(), default=2, help="default: 2")
    if task == "edit":
        add(
            "--strength",
            metavar="S",
            type=float,
            default=0.5,
            help="from 0, which keeps the image, to 1 (default: 0.5)",
        )
        add("--sampler", choices=options.SAMPLERS)
    else:
        add(
            "--noise-level",
            metavar="S",
            type=float,
            help="the deviation of the image's noise, as a share of white: 0.05 is 13 of 255",
        )
        add(
            "--resample",
            metavar="N",
            type=options.whole_number(),
            help="take each step N times, so that large holes blend in",
        )
    options.add_run_options(parser)


@dataclass(frozen=True)
class _Job:
    source: Path
    mask: Path | None
    target: Path


def _mask_for(source: Path, given: Path | None) -> Path | None:
    if given is None or not given.is_dir():
        return given
    named = [path for path in picture_files([given]) if path.stem == source.stem]
    if len(named) != 1:
        raise BridgeError(
            f"{given}: it holds {len(named)} masks named like {source.name}; give it exactly one"
        )
    return named[0]


def _jobs(args: argparse.Namespace) -> list[_Job]:
    kind, sources = kind_of_output(args.output), picture_files([args.image])
    if kind == "npz" or (kind == "grid" and args.image.is_dir()):
        raise BridgeError(f"{args.output}: write a folder, or for one image a .png")
    jobs: dict[str, _Job] = {}
    for source in sources:
        target = Path(args.output, f"{source.stem}.png") if kind == "folder" else Path(args.output)
        job = _Job(source, _mask_for(source, args.mask), target)
        if (first := jobs.setdefault(target.name.casefold(), job)) is not job:
            raise BridgeError(
                f"{source}: it and {first.source.name} would both become {target}; rename one"
            )
    return list(jobs.values())


def _read_mask(path: Path, picture: Picture, inverted: bool) -> Mask:
    drawn = read_picture(path)
    if drawn.colour.shape[1:] != picture.colour.shape[1:]:
        raise BridgeError(
            f"{path}: the mask is {drawn.size}, and {picture.path} is {picture.size}; give "
            "them one size"
        )
    mask: Mask = (drawn.colour.mean(axis=0) > 0) != inverted
    if drawn.alpha is not None:  # strokes on an empty layer
        mask &= drawn.alpha >= 128
    if not mask.any():
        colour = "black" if inverted else "white"
        raise BridgeError(
            f"{path}: the mask has no {colour} pixel, so nothing would be filled; paint the "
            f"hole {colour}"
        )
    return mask


def _holes(job: _Job, picture: Picture, inverted: bool) -> Mask:
    if job.mask is not None:
        return _read_mask(job.mask, picture, inverted)
    if inverted:
        raise ArgumentError("--invert-mask needs --mask; give one")
    if picture.alpha is None or picture.alpha.min() >= 128:
        raise BridgeError(f"{job.source}: it has no transparent pixel to fill; give a --mask")
    return picture.alpha < 128


class _Restorer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.model = options.load(Model, args.model, args)
        self.shared = options.run_options(args) | {
            name: getattr(args, name) for name in _TASK_OPTIONS
        }

    def prepare(self, job: _Job, index: int) -> tuple[Picture, dict[str, Any]]:
        """The picture, and all the options for it."""
        args, picture = self.args, read_picture(job.source)
        if picture.colour[0].size * (args.factor or 1) ** 2 > MAX_PIXELS:
            raise BridgeError(
                f"{job.source}: enlarged, it is past the limit of {MAX_PIXELS:,} pixels; crop it, "
                "or lower the factor"
            )
        image = (
            picture.colour if args.task == "colorize" else picture.planes(self.model.info.channels)
        )
        return (
            picture,
            self.shared
            | {
                "task": args.task,
                "image": image[None],
                "mask": _holes(job, picture, args.invert_mask) if args.task == "inpaint" else None,
                # The same for each picture, so that its neighbours in a folder do not change it.
                "seed": args.seed,
                "labels": args.classes[index % len(args.classes)] if args.classes else None,
            },
        )

    def restore(self, job: _Job, index: int, progress: Callable[[int, int], None]) -> None:
        args = self.args
        picture, chosen = self.prepare(job, index)
        plan = self.model.plan(**chosen)
        pixels = to_nearest_pixels(self.model.restore(**chosen, progress=progress))[0]
        if picture.alpha is not None:
            alpha = picture.alpha.repeat(args.factor or 1, 0).repeat(args.factor or 1, 1)
            if chosen["mask"] is not None:
                alpha[chosen["mask"]] = 255
            pixels = np.dstack([pixels, alpha]) if alpha.min() < 255 else pixels
        label = chosen["labels"] if args.classes else label_of_seed(args.seed, plan.class_count)
        settings = options.settings(args, plan, "task", *_TASK_OPTIONS[:-1])
        with replacing(job.target) as partial:
            record = png_record(settings, args.seed, [label] if plan.class_count else None)
            write_png(partial, pixels, record, picture.profile if plan.channels == 3 else None)


def _check_targets(args: argparse.Namespace, jobs: list[_Job]) -> None:
    inputs = [*options.model_files(args), *(p for job in jobs for p in (job.source, job.mask) if p)]
    if kind_of_output(args.output) == "folder":
        with writing(args.output):
            Path(args.output).mkdir(exist_ok=True)
    for job in jobs:
        check_target(job.target, inputs)


def _summary(restorer: _Restorer, count: int, class_count: int, seconds: float) -> Iterator[str]:
    args = restorer.args
    if class_count and not args.classes:
        yield (
            f"class, from the seed: {label_of_seed(args.seed, class_count)}; --class names what "
            "the image shows"
        )
    yield (
        f"wrote {args.output}: {count} image{'s' * (count > 1)}, seed {args.seed}, {seconds:.1f} "
        f"s on {options.hardware(restorer.model)}"
    )


def run_command(args: argparse.Namespace) -> int:
    refuse_several_ranks()
    jobs, restorer = _jobs(args), _Restorer(args)
    # A bad picture in a folder is refused before any work is done.
    plans = [restorer.model.plan(**restorer.prepare(job, i)[1]) for i, job in enumerate(jobs)]
    _check_targets(args, jobs)
    started, steps = time.monotonic(), plans[0].steps
    with progress_bar(args.quiet, unit="step", desc=args.task) as progress:
        for index, job in enumerate(jobs):
            restorer.restore(
                job, index, options.part_of(progress, index * steps, len(jobs) * steps)
            )
    if not args.quiet:
        say(_summary(restorer, len(jobs), plans[0].class_count, time.monotonic() - started))
    return 0
