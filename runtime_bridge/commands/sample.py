"""python -m runtime_bridge sample"""

import argparse
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from convert.plumbing.guard import Guard
from convert.plumbing.terminal import progress_bar, say
from runtime_bridge.binding.arguments import MAX_SEED, Floats
from runtime_bridge.binding.models import Model, label_of_seed
from runtime_bridge.commands import options
from runtime_bridge.commands.ranks import Ranks
from runtime_bridge.errors import ArgumentError
from runtime_bridge.files import provenance
from runtime_bridge.files.base_samples import read_base_samples
from runtime_bridge.files.journal import Journal
from runtime_bridge.files.outputs import Archive, Batches, Folder, Grid, kind_of_output
from runtime_bridge.files.pictures import Pixels, to_pixels

MAX_SAMPLES = 10_000_000
_SHOWN_CLASSES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="a .png (a grid of all images), a folder, or an .npz",
    )
    add(
        "--low-res",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="an upsampler's input: pictures, a folder, or an .npz",
    )
    options.add_run_options(parser, "generate")


class Run:
    """The options, checked against the model, and the batches that they come to."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.model = options.load(Model, args.model, args)
        self.base = args.low_res and read_base_samples(args.low_res, self.model.info.channels)
        self.classes: list[int] | None = args.labels
        if self.base and not self.classes and (self.model.info.class_count or args.classifier):
            self.classes = self.base.labels
        self.count: int = args.num_samples or max(
            len(args.labels or [0]), len(self.base.images) if self.base else 1
        )
        if self.count > MAX_SAMPLES:
            raise ArgumentError(
                f"{self.count:,} samples are past the limit of {MAX_SAMPLES:,} for one run; make "
                "several runs, from different seeds"
            )
        if args.seed + self.count - 1 > MAX_SEED:
            raise ArgumentError(f"the last image's seed would be past {MAX_SEED}; start lower")
        self.shared = options.run_options(args)
        low_res = self.base.batch(range(1)) if self.base else None
        at_once = min(self.count, self.model.plan(low_res=low_res, **self.shared).full_batch_size)
        self.plan = self.model.plan(num_samples=at_once, low_res=low_res, **self.shared)
        for label in set(self.classes or ()):
            self.model.plan(labels=label, low_res=low_res, **self.shared)
        self.settings = provenance.of_run(args, self.plan)
        inputs = [*options.model_files(args), *(self.base.files if self.base else [])]
        self.guard = Guard(inputs, args.overwrite)

    def record(self, images: range) -> dict[str, str]:
        """What the PNG of these images says of them."""
        seed = self.args.seed + images.start
        return self.settings | provenance.of_images(seed, self.labels(images), self._inputs(images))

    def identity(self) -> dict[str, str]:
        """The record of the whole run, without a class for each image."""
        whole = provenance.of_images(self.args.seed, self.classes, self._inputs(range(self.count)))
        return self.settings | whole | {"number of samples": str(self.count)}

    def _inputs(self, images: range) -> Iterator[Floats] | None:
        if not (base := self.base):
            return None
        return (base.batch(range(i, i + 1)) for i in images[: len(base.images)])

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

    def summary(self, seconds: float) -> Iterator[str]:
        plan, seed = self.plan, self.args.seed
        if plan.class_count and not self.args.labels:
            origin = "the input" if self.classes else "the seeds"
            shown = ", ".join(map(str, self.labels(range(self.count)[:_SHOWN_CLASSES]) or []))
            yield f"classes, from {origin}: {shown}{' and more' * (self.count > _SHOWN_CLASSES)}"
        images = "1 image" if self.count == 1 else f"{self.count} images"
        seeds = options.describe_seeds(range(seed, seed + self.count))
        yield (
            f"wrote {self.args.output}: {images} of {plan.width}x{plan.height}, {seeds}, "
            f"{plan.steps} "
            f"{plan.sampler} steps, {seconds:.1f} s on {options.hardware(self.model)}"
        )


def _remaining(count: int, finished: list[range], size: int) -> Iterator[range]:
    """The batch size may differ from an earlier run's, since it does not change the images."""
    position = 0
    for done in [*finished, range(count, count)]:
        gap = range(position, done.start)
        yield from (gap[start : start + size] for start in range(0, len(gap), size))
        position = max(position, done.stop)


def _sampled(run: Run, finished: list[range], ranks: Ranks) -> Batches:
    """This rank's share of the images that are not finished."""
    quiet = run.args.quiet or ranks.rank > 0
    left = run.count - sum(map(len, finished))
    if finished and not quiet:
        say([f"carrying on after {run.count - left} of {run.count} images"])
    # Smaller batches than usual, if that is what it takes to give each rank some.
    size = max(1, min(run.plan.batch_size, -(-left // ranks.size)))

    def batches() -> Iterator[range]:
        return islice(_remaining(run.count, finished, size), ranks.rank, None, ranks.size)

    steps, before = run.plan.steps, 0
    total = steps * sum(map(len, batches()))
    with progress_bar(quiet, unit="step", desc="sampling") as progress:
        for images in batches():
            yield images, run.sample(images, options.part_of(progress, before, total))
            before += steps * len(images)


def _sample_into_folder(run: Run, ranks: Ranks) -> None:
    seeds = range(run.args.seed, run.args.seed + run.count)
    folder = Folder(run.args.output, seeds, run.guard, run.record)
    folder.write(_sampled(run, ranks.from_first(lambda: folder.claim(run.plan)), ranks))
    ranks.from_first(lambda: None)  # the summary waits for every rank


def _sample_into_file(run: Run, output: Grid | Archive, ranks: Ranks) -> None:
    ranks.from_first(lambda: output.claim(run.plan))
    folder = Path(f"{run.args.output}.unfinished")
    is_long = isinstance(output, Archive) and run.count > run.plan.batch_size
    if not (is_long or ranks.size > 1 or folder.exists()):
        output.write(_sampled(run, [], ranks))
        return
    journal = Journal(folder, run.identity())
    if ranks.size > 1 or folder.exists():
        ranks.from_first(lambda: journal.open(run.args.overwrite))
    for images, pixels in _sampled(run, ranks.from_first(journal.finished), ranks):
        # Not sooner, so that a run that fails leaves nothing. Each time, since another run may
        # have started it meanwhile.
        journal.open()
        journal.add(images, pixels)
    ranks.from_first(lambda: output.write(journal.batches(run.count)))
    ranks.from_first(journal.remove)


def run_command(args: argparse.Namespace) -> int:
    kind, ranks = kind_of_output(args.output), Ranks()
    with ranks.failing_together():
        args.device = ranks.own_device(args.device)
        args.threads = args.threads or ranks.own_threads()
        run, started = Run(args), time.monotonic()
        if kind == "folder":
            _sample_into_folder(run, ranks)
        elif kind == "grid":
            _sample_into_file(run, Grid(args.output, run.count, run.guard, run.record), ranks)
        else:
            _sample_into_file(run, Archive(args.output, run.count, run.guard, run.labels), ranks)
    if not args.quiet and ranks.rank == 0:
        say(run.summary(time.monotonic() - started))
    return 0
