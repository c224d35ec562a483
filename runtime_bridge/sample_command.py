"""python -m runtime_bridge sample"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from convert.errors import some_of
from convert.terminal import progress_bar, say
from runtime_bridge import options
from runtime_bridge.arguments import MAX_SEED
from runtime_bridge.base_samples import read_base_samples
from runtime_bridge.errors import ArgumentError
from runtime_bridge.journal import Journal, cut, digest
from runtime_bridge.models import Model, label_of_seed
from runtime_bridge.outputs import (
    Samples,
    check_output,
    folder_holds,
    journal_folder,
    kind_of_output,
    write_samples,
)
from runtime_bridge.pictures import Pixels, to_pixels
from runtime_bridge.ranks import Ranks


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
    add("--sampler", choices=options.SAMPLERS)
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
        names = ("sampler", "height", "width", "batch_size")
        self.shared = options.run_options(args) | {name: getattr(args, name) for name in names}
        low_res = self.base.batch(range(1)) if self.base else None
        trial = min(self.count, args.batch_size or 1024)
        self.plan = self.model.plan(num_samples=trial, low_res=low_res, **self.shared)
        for label in set(self.classes or ()):
            self.model.plan(labels=label, low_res=low_res, **self.shared)

        self.settings = options.settings(args, self.plan)

    def check_output(self) -> None:
        args, plan = self.args, self.plan
        inputs = [*options.model_files(args), *(self.base.files if self.base else [])]
        seeds = range(args.seed, args.seed + self.count)
        check_output(args.output, seeds, (plan.height, plan.width, plan.channels), inputs)

    def identity(self) -> dict[str, str]:
        """Everything that decides the images. A file counts by its content, not its name."""
        args, plan = self.args, self.plan
        files = {
            "model": [args.model],
            "classifier": filter(None, [args.classifier]),
            "input": self.base.files if self.base else [],
        }
        return {
            **self.settings,
            **{name: digest(paths) for name, paths in files.items()},
            "seed": str(args.seed),
            "number of samples": str(self.count),
            "size": f"{plan.width}x{plan.height}",
            "class": str(args.classes),
        }

    def labels(self, images: range) -> list[int] | None:
        if self.classes:
            return [self.classes[i % len(self.classes)] for i in images]
        count = self.plan.class_count
        return [label_of_seed(self.args.seed + i, count) for i in images] if count else None

    def sample(self, images: range, progress: options.Progress) -> Pixels:
        low_res = self.base.batch(images) if self.base else None
        seed, labels = self.args.seed + images.start, self.labels(images)
        return to_pixels(
            self.model.sample(
                len(images), seed, labels=labels, low_res=low_res, progress=progress, **self.shared
            )
        )

    def write(self, batches: Iterator[tuple[range, Pixels]], journal: Path | None = None) -> None:
        samples = (
            Samples(self.args.seed + i.start, pixels, self.labels(i)) for i, pixels in batches
        )
        write_samples(self.args.output, self.count, samples, self.settings, journal)

    def lacks_pictures(self, images: range) -> bool:
        seed = self.args.seed
        return not folder_holds(self.args.output, range(seed + images.start, seed + images.stop))

    def summary(self, seconds: float) -> Iterator[str]:
        plan, seed = self.plan, self.args.seed
        if plan.class_count and not self.args.classes:
            origin = "the input" if self.classes else "the seeds"
            yield f"classes, from {origin}: {some_of(self.labels(range(self.count)) or [], 64)}"
        images = "1 image" if self.count == 1 else f"{self.count} images"
        seeds = f"seed {seed}" if self.count == 1 else f"seeds {seed} to {seed + self.count - 1}"
        yield (
            f"wrote {self.args.output}: {images} of {plan.width}x{plan.height}, {seeds}, "
            f"{plan.steps} "
            f"{plan.sampler} steps, {seconds:.1f} s on {options.hardware(self.model)}"
        )


def _sampled(run: Run, batches: list[range], quiet: bool) -> Iterator[tuple[range, Pixels]]:
    steps, before = run.plan.steps, 0
    total = steps * sum(map(len, batches))
    with progress_bar(quiet, unit="step", desc="sampling") as progress:
        for images in batches:
            yield images, run.sample(images, options.part_of(progress, before, total))
            before += steps * len(images)


def _sample_with_journal(run: Run, journal: Journal, ranks: Ranks, quiet: bool) -> None:
    in_folder = kind_of_output(run.args.output) == "folder"
    if ranks.size > 1 or journal.folder.exists():
        ranks.from_first(journal.open)
    if in_folder:
        ranks.from_first(partial(journal.forget, run.lacks_pictures))
    # Smaller batches than usual, if that is what it takes to give each rank some.
    size = min(run.plan.batch_size, -(-run.count // ranks.size))
    batches = ranks.from_first(partial(journal.remaining, run.count, size))
    if (done := run.count - sum(map(len, batches))) and not quiet:
        say([f"carrying on after {done} of {run.count} images, from {journal.folder}"])
    for images, pixels in _sampled(run, batches[ranks.rank :: ranks.size], quiet):
        # Not sooner, so that a run that fails leaves nothing. Each time, since another run may
        # have started it meanwhile.
        journal.open()
        if in_folder:
            run.write(iter([(images, pixels)]), journal.folder)
        journal.add(images, None if in_folder else pixels)
    if not in_folder:
        ranks.from_first(lambda: run.write(journal.batches(run.count), journal.folder))
    ranks.from_first(journal.remove)


def run_command(args: argparse.Namespace) -> int:
    kind, ranks = kind_of_output(args.output), Ranks()
    with ranks.failing_together():
        args.device, args.threads = (
            ranks.own_device(args.device),
            args.threads or ranks.own_threads(),
        )
        run, started, quiet = Run(args), time.monotonic(), args.quiet or ranks.rank > 0
        ranks.from_first(run.check_output)
        journal = Journal(journal_folder(args.output), run.identity)
        is_long = kind != "grid" and run.count > run.plan.batch_size
        if is_long or ranks.size > 1 or journal.folder.exists():
            _sample_with_journal(run, journal, ranks, quiet)
        else:
            run.write(_sampled(run, cut(range(run.count), run.plan.batch_size), quiet))
    if not quiet:
        say(run.summary(time.monotonic() - started))
    return 0
