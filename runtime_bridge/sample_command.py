"""python -m runtime_bridge sample"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from convert.errors import some_of
from convert.terminal import progress_bar, say
from runtime_bridge import options
from runtime_bridge.arguments import MAX_SEED
from runtime_bridge.base_samples import read_base_samples
from runtime_bridge.errors import ArgumentError
from runtime_bridge.models import Classifier, Model, label_of_seed
from runtime_bridge.outputs import Samples, check_output, kind_of_output, write_samples
from runtime_bridge.pictures import to_pixels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add, number = parser.add_argument, options.whole_number()
    add(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="a .png (a grid of all images), a folder, or an .npz",
    )
    add(
        "--num-samples", metavar="N", type=number, help="default: 1, or one for each class or input"
    )
    add("--sampler", choices=("ddpm", "ddim", "dpmpp2m"))
    add("--eta", type=float, default=0.0, help="DDIM's share of fresh noise, 0 to 1")
    options.add_run_options(parser)
    add(
        "--low-res",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="an upsampler's input: pictures, a folder, or an .npz",
    )
    add("--width", metavar="W", type=number, help="default: as in training")
    add("--height", metavar="H", type=number)
    add(
        "--batch-size", metavar="N", type=number, help="images in one pass; it does not change them"
    )


class Run:
    """The options, checked against the model, and the batches that they come to."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.model = options.load(Model, args.model, args)
        self.base = args.low_res and read_base_samples(args.low_res, self.model.info.channels)
        self.classes: list[int] | None = args.classes
        if self.base and not self.classes and (self.model.info.class_count or args.classifier):
            self.classes = self.base.labels
        self.count: int = args.num_samples or max(
            len(args.classes or [0]), len(self.base.images) if self.base else 1
        )
        if args.seed + self.count - 1 > MAX_SEED:
            raise ArgumentError(f"the last image's seed would be past {MAX_SEED}; start lower")
        names = ("sampler", "steps", "respacing", "eta", "height", "width", "batch_size")
        self.shared: dict[str, Any] = {name: getattr(args, name) for name in names}
        if args.classifier:
            self.shared["classifier"] = options.load(Classifier, args.classifier, args)
            self.shared["classifier_scale"] = (
                1.0 if args.classifier_scale is None else args.classifier_scale
            )
        low_res = self.base.batch(range(1)) if self.base else None
        trial = min(self.count, args.batch_size or 1024)
        self.plan = self.model.plan(num_samples=trial, low_res=low_res, **self.shared)
        for label in set(self.classes or ()):
            self.model.plan(labels=label, low_res=low_res, **self.shared)

    @property
    def inputs(self) -> list[Path]:
        return [
            self.args.model,
            *filter(None, [self.args.classifier]),
            *(self.base.files if self.base else []),
        ]

    def settings(self) -> dict[str, str]:
        """What a PNG records. File names go without their folders, which may be private."""
        args = self.args
        settings = {
            "model": args.model.name,
            "sampler": self.plan.sampler,
            "steps": str(self.plan.steps),
        }
        if args.respacing is not None:
            settings["respacing"] = args.respacing
        if args.eta:
            settings["eta"] = f"{args.eta:.15g}"
        if args.classifier:
            settings["classifier"] = args.classifier.name
            settings["classifier_scale"] = f"{self.shared['classifier_scale']:.15g}"
        return settings

    def labels(self, images: range) -> list[int] | None:
        if self.classes:
            return [self.classes[i % len(self.classes)] for i in images]
        count = self.plan.class_count
        return [label_of_seed(self.args.seed + i, count) for i in images] if count else None

    def batches(self) -> list[range]:
        size = self.plan.batch_size
        return [range(first, min(first + size, self.count)) for first in range(0, self.count, size)]

    def sample(self, images: range, progress: Callable[[int, int], None]) -> Samples:
        seed, labels = self.args.seed + images.start, self.labels(images)
        low_res = self.base.batch(images) if self.base else None
        values = self.model.sample(
            len(images), seed, labels=labels, low_res=low_res, progress=progress, **self.shared
        )
        return Samples(seed, to_pixels(values), labels)

    def summary(self, seconds: float) -> Iterator[str]:
        plan, seed = self.plan, self.args.seed
        if plan.class_count and not self.args.classes:
            origin = "the input" if self.classes else "the seeds"
            yield f"classes, from {origin}: {some_of(self.labels(range(self.count)) or [], 64)}"
        images = "1 image" if self.count == 1 else f"{self.count} images"
        seeds = f"seed {seed}" if self.count == 1 else f"seeds {seed} to {seed + self.count - 1}"
        yield (
            f"wrote {self.args.output}: {images} of {plan.width}x{plan.height}, {seeds}, {plan.steps} "
            f"{plan.sampler} steps, {seconds:.1f} s on {options.hardware(self.model)}"
        )


def _all_samples(run: Run, progress: Callable[[int, int], None]) -> Iterator[Samples]:
    steps = run.plan.steps
    for images in run.batches():
        before = images.start * steps
        yield run.sample(
            images, lambda done, _, before=before: progress(before + done, run.count * steps)
        )


def run_command(args: argparse.Namespace) -> int:
    kind_of_output(args.output)
    run, started = Run(args), time.monotonic()
    plan = run.plan
    check_output(
        args.output,
        range(args.seed, args.seed + run.count),
        (plan.height, plan.width, plan.channels),
        run.inputs,
    )
    with progress_bar(args.quiet, unit="step", desc="sampling") as progress:
        write_samples(args.output, run.count, _all_samples(run, progress), run.settings())
    if not args.quiet:
        say(run.summary(time.monotonic() - started))
    return 0
