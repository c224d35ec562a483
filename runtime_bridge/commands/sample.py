"""adm sample"""

import argparse
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from convert.plumbing.errors import UsageError
from convert.plumbing.terminal import progress_bar, say
from runtime_bridge.commands import options, seeds
from runtime_bridge.commands.ranks import Ranks, refuse_several_ranks
from runtime_bridge.commands.runs import Interpolation, Run
from runtime_bridge.errors import ArgumentError
from runtime_bridge.files import animations
from runtime_bridge.files.journal import Journal
from runtime_bridge.files.outputs import (
    Archive,
    Batches,
    Folder,
    Grid,
    kind_of_output,
    require_grid_size,
)
from runtime_bridge.files.pictures import Pixels, enlarged, grid, require_png_channels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="a .png (a grid of all images), a folder, an .npz, or an animated .gif or .webp",
    )
    add(
        "--condition",
        "--low-res",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="what the model is given, such as an upsampler's input: pictures, a folder, an .npy "
        "array of floats, or an .npz of samples",
    )
    add(
        "--seed",
        "--seeds",
        metavar="S",
        type=seeds.parse_seeds,
        default=range(1),
        help="image i has the seed S + i; or a list or a range, such as 3,8,20-22 (default: 0)",
    )
    add(
        "--interpolate",
        metavar="N",
        type=options.whole_number(1, 10_000),
        default=0,
        help="put N images between each two seeds (default: none)",
    )
    add(
        "--zoom",
        metavar="N",
        type=options.whole_number(1, 64),
        default=1,
        help="enlarge a grid or an animation, for viewing (default: 1)",
    )
    options.add_run_options(parser, "generate", "seed")


def _remaining(count: int, finished: list[range], size: int) -> Iterator[range]:
    """The batch size may differ from an earlier run's, since it does not change the images."""
    position = 0
    for done in [*finished, range(count, count)]:
        gap = range(position, done.start)
        yield from (gap[start : start + size] for start in range(0, len(gap), size))
        position = max(position, done.stop)


def _sampled(run: Run, finished: list[range], ranks: Ranks) -> Batches:
    """This rank's share of the images that are not finished."""
    quiet = run.args.quiet
    left = run.count - sum(map(len, finished))
    if finished and not quiet:
        say([f"carrying on after {run.count - left} of {run.count} images"])
    # The ranks take batches of one size in turn. It is small enough to give each rank some.
    most = 1 if run.has_several_sizes else run.plan.batch_size
    size = max(1, min(*ranks.gathered(most), -(-left // ranks.size)))

    def batches() -> Iterator[range]:
        return islice(_remaining(run.count, finished, size), ranks.rank, None, ranks.size)

    before, total = 0, sum(map(run.work, batches()))
    with progress_bar(quiet, unit="pass", desc="sampling") as progress:
        for images in batches():
            yield images, run.sample(images, options.part_of(progress, before, total))
            before += run.work(images)


def _sample_into_folder(run: Run, ranks: Ranks) -> None:
    folder = Folder(run.args.output, run)
    finished = ranks.from_first(folder.claim)
    ranks.require_shared(Path(run.args.output))
    folder.write(_sampled(run, finished, ranks))
    ranks.wait()


def _sample_into_file(run: Run, output: Grid | Archive, ranks: Ranks) -> None:
    ranks.from_first(output.claim)
    folder = Path(f"{run.args.output}.unfinished")
    is_long = isinstance(output, Archive) and run.count > run.plan.batch_size
    if not (is_long or ranks.size > 1 or folder.exists()):
        output.write(_sampled(run, [], ranks))
        return
    journal = Journal(folder, run.identity())
    ranks.require_shared(folder.parent)
    if ranks.size > 1 or folder.exists():
        ranks.from_first(lambda: journal.open(run.args.overwrite))
    for images, pixels in _sampled(run, ranks.from_first(journal.finished), ranks):
        # Not sooner, so that a run that fails leaves nothing. Each time, since another run may
        # have started it meanwhile.
        journal.open()
        journal.add(images, pixels)
    ranks.from_first(lambda: output.write(journal.batches(run.count)))
    ranks.from_first(journal.remove)


def _denoising(run: Run) -> list[Pixels]:
    """A grid of the estimates after each pass. The last is of the images themselves."""
    estimates: list[list[Pixels]] = [[] for _ in range(run.plan.passes)]
    with progress_bar(run.args.quiet, unit="pass", desc="sampling") as progress:
        report = options.part_of(progress, 0, run.work(range(run.count)))
        images = run.sample(
            range(run.count),
            report,
            batch_size=run.plan.batch_size,
            callback=lambda step: estimates[step.index].append(run.pixels_of(step.x0)),
        )
    return [*(grid(np.concatenate(parts)) for parts in estimates[:-1]), grid(images)]


def _animate(run: Run) -> None:
    args, plan = run.args, run.plan
    require_png_channels(plan.channels)
    shown = run.count * (1 if args.interpolate else plan.passes)
    require_grid_size(args.output, shown * args.zoom**2, plan)
    columns = 1 if args.interpolate else int(np.ceil(np.sqrt(run.count)))
    if columns * args.zoom * max(plan.height, plan.width) > animations.MAX_SIDE:
        raise ArgumentError(f"an animation's side is at most {animations.MAX_SIDE}; ask for less")
    run.guard.claim(args.output, animations.unless_our_animation)
    frames = (
        [image for _, batch in _sampled(run, [], Ranks()) for image in batch]
        if args.interpolate
        else _denoising(run)
    )
    with run.guard.replacing(args.output, animations.unless_our_animation) as file:
        animations.write_animation(
            file, Path(args.output).suffix, [enlarged(f, args.zoom) for f in frames]
        )


def _check_output(args: argparse.Namespace, kind: str) -> None:
    if args.zoom > 1 and kind not in ("grid", "animation"):
        raise UsageError("--zoom is for viewing; write a .png, a .gif or a .webp")
    if kind == "folder" and (
        args.interpolate or (isinstance(args.seed, list) and len(set(args.seed)) < len(args.seed))
    ):
        raise UsageError("a folder has one picture for each seed; write a .png, a .gif or an .npz")
    if kind == "animation":
        refuse_several_ranks()


def run_command(args: argparse.Namespace) -> int:
    kind, ranks = kind_of_output(args.output), Ranks()
    _check_output(args, kind)
    ranks.wait()
    threads = ranks.own_threads()
    args.threads, args.device = args.threads or threads, ranks.own_device(args.device)
    args.quiet = args.quiet or ranks.rank > 0
    if ranks.size > 1:
        args.kernels = ranks.common_kernels(args.device, args.kernels)
    run = (Interpolation if args.interpolate else Run)(args)
    run.check_output(kind)
    if ranks.size > 1:
        output = "a folder" if kind == "folder" else Path(args.output).name
        writing = {"output": output, "zoom": str(args.zoom), "--overwrite": str(args.overwrite)}
        ranks.agree(run.identity() | writing)
    say([] if args.quiet else run.warnings())
    started = time.monotonic()
    if kind == "folder":
        _sample_into_folder(run, ranks)
    elif kind == "animation":
        _animate(run)
    elif kind == "grid":
        _sample_into_file(run, Grid(args.output, run, args.zoom), ranks)
    else:
        _sample_into_file(run, Archive(args.output, run), ranks)
    if not args.quiet:
        say(run.summary(time.monotonic() - started))
    return 0
