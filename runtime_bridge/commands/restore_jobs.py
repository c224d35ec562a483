"""Which inputs a restoration reads, and the names of its results."""

import argparse
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from convert.plumbing.errors import blaming
from runtime_bridge.errors import BridgeError
from runtime_bridge.files import provenance
from runtime_bridge.files.measurements import Inputs, input_files
from runtime_bridge.files.outputs import kind_of_output
from runtime_bridge.files.pictures import read_picture, read_record

_MOST_IMAGES = 1_000_000


@dataclass(frozen=True)
class Job:
    """One picture, and its variations."""

    images: range  # their numbers in the run
    source: Path
    index: int  # in an array of several
    mask: Path | None
    targets: list[Path]  # one for each result, or one file for all


def _by_stem(files: list[Path]) -> defaultdict[str, list[Path]]:
    named = defaultdict(list)
    for path in files:
        named[path.stem].append(path)
    return named


def in_the_way(path: Path, source: Path) -> BridgeError:
    return BridgeError(
        f"{path}: it is named like a result of {source.name}, but comes from another input; "
        "rename it, or write to another folder"
    )


def _sources(args: argparse.Namespace) -> list[Path]:
    """In a folder that is also the output, every picture but our results of the others."""
    files = input_files(args.image)
    by_stem = _by_stem(files)
    mark_of = functools.cache(lambda source: provenance.of_source(read_picture(source)).items())

    def is_result(path: Path) -> bool:
        stems = dict.fromkeys([path.stem, re.sub(r"_seed_\d+$", "", path.stem)])
        sources = [other for stem in stems for other in by_stem[stem] if other != path]
        if not (path.suffix == ".png" and sources and (record := read_record(path))):
            return False
        if not any(mark_of(source) <= record.items() for source in sources):
            raise in_the_way(path, sources[0])
        return True

    with blaming(args.image):
        is_output = os.path.isdir(args.output) and args.image.samefile(args.output)
        return [path for path in files if not (is_output and is_result(path))]


def _masks(sources: list[Path], given: Path | None) -> Iterator[Path | None]:
    if given is None or not given.is_dir():
        yield from (given for _ in sources)
        return
    by_stem = _by_stem(input_files(given))
    for source in sources:
        if len(named := by_stem[source.stem]) != 1:
            raise BridgeError(
                f"{given}: it holds {len(named)} masks named like {source.name}; give it exactly "
                "one"
            )
        yield named[0]


def list_jobs(args: argparse.Namespace, inputs: Inputs) -> list[Job]:
    kind, sources = kind_of_output(args.output), _sources(args)
    sizes = [*map(inputs.count, sources)]
    if kind == "animation" or (kind == "grid" and (args.image.is_dir() or sizes != [1])):
        raise BridgeError(f"{args.output}: write a folder or an .npz, or for one image a .png")
    count = args.num_samples or 1
    if count * sum(sizes) > _MOST_IMAGES:
        raise BridgeError(f"that is past the limit of {_MOST_IMAGES:,} images; ask for fewer")
    jobs: dict[str, Job] = {}
    files = zip(sources, _masks(sources, args.mask), sizes, strict=True)
    for source, mask, size, index in ((*given, i) for given in files for i in range(given[2])):
        stem = source.stem if size == 1 else f"{source.stem}_{index:06}"
        images = range(len(jobs) * count, (len(jobs) + 1) * count)
        endings = (
            [f"_seed_{args.seed + i:06}" for i in images] if count > 1 and not args.mean else [""]
        )
        targets = [Path(args.output, f"{stem}{ending}.png") for ending in endings]
        job = Job(images, source, index, mask, targets if kind == "folder" else [Path(args.output)])
        if (first := jobs.setdefault(stem.casefold(), job)) is not job:
            raise BridgeError(
                f"{source}: it and {first.source.name} would both become {targets[0]}; rename one"
            )
    return list(jobs.values())
