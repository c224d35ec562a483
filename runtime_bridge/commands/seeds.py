"""Seeds as a list or a range, the classes that they choose, and the noise between them."""

import argparse
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from convert.plumbing.errors import some_of
from runtime_bridge.binding.arguments import MAX_SEED, Floats
from runtime_bridge.binding.models import label_of_seed
from runtime_bridge.errors import ArgumentError

MAX_SAMPLES = 10_000_000


def parse_seeds(text: str) -> Sequence[int]:
    """From such as 7, 0-99 or 3,8,20-22."""
    items = [
        re.fullmatch(r"\s*(\d{1,20})\s*(?:(?:-|\.\.)\s*(\d{1,20})\s*)?", item)
        for item in text.split(",")
    ]
    ranges = [range(int(item[1]), int(item[2] or item[1]) + 1) for item in items if item]
    if len(ranges) < len(items) or not all(r and r.stop - 1 <= MAX_SEED for r in ranges):
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a whole number from 0 to {MAX_SEED}, a list or a rising "
            "range, as in 3,8,20-22"
        )
    if sum(r.stop - r.start for r in ranges) > MAX_SAMPLES:
        raise argparse.ArgumentTypeError(f"'{text}' is past the limit of {MAX_SAMPLES:,} seeds")
    return ranges[0] if len(ranges) == 1 else [seed for part in ranges for seed in part]


def check_count(count: int) -> None:
    if count > MAX_SAMPLES:
        raise ArgumentError(
            f"{count:,} samples are past the limit of {MAX_SAMPLES:,} for one run; make "
            "several runs, from different seeds"
        )


def seeds_of_run(given: Sequence[int], count: int | None, usual_count: int) -> Sequence[int]:
    """One seed is the first of `count`."""
    if len(given) > 1:
        if count not in (None, len(given)):
            raise ArgumentError(
                f"{len(given)} seeds were given for {count} samples; leave --num-samples out"
            )
        return given
    count = count or usual_count
    check_count(count)
    if given[0] + count - 1 > MAX_SEED:
        raise ArgumentError(f"the last image's seed would be past {MAX_SEED}; start lower")
    return range(given[0], given[0] + count)


def stretches(seeds: Sequence[int], images: range) -> Iterator[range]:
    """Of images whose seeds follow one another, so that they can share a call."""
    for _, group in groupby(images, lambda image: seeds[image] - image):
        members = list(group)
        yield range(members[0], members[-1] + 1)


def recorded(seeds: Sequence[int]) -> str:
    """The first stands for all that follow it."""
    is_stretch = isinstance(seeds, range) or all(b == a + 1 for a, b in pairwise(seeds))
    return str(seeds[0]) if is_stretch else ",".join(map(str, seeds))


def described(seeds: Sequence[int]) -> str:
    if len(seeds) == 1:
        return f"seed {seeds[0]}"
    if isinstance(seeds, range):
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return f"seeds {some_of(seeds, 12)}"


def labels(
    seeds: Sequence[int],
    images: range,
    given: Sequence[int] | None,
    class_count: int = 0,
    null_class: int = -1,
) -> list[int] | None:
    """The given classes in turn, or else those that the images' seeds choose."""
    if given:
        return [given[i % len(given)] for i in images]
    return (
        [label_of_seed(seeds[i], class_count, null_class) for i in images] if class_count else None
    )


def between(first: Floats, second: Floats, share: float) -> Floats:
    """Independent noises are at right angles, so along this arc the mixture stays unit noise."""
    if np.array_equal(first, second):
        return first
    angle = share * np.pi / 2
    return first * np.float32(np.cos(angle)) + second * np.float32(np.sin(angle))
