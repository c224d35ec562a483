"""Helps a family to say where it keeps each of our layers."""

import itertools
from collections.abc import Mapping

from convert.architectures.state_dict import StateDict


def resampler(network: StateDict, module: str, conv: str) -> str:
    return f"{module}.{conv}" if f"{module}.{conv}" in network.modules else module


def by_level(
    blocks: tuple[int, ...], lone: Mapping[str, str], patterns: Mapping[str, str]
) -> dict[str, str]:
    """Fill in patterns, in which `rank` counts the levels from the coarsest."""
    units = dict(lone)
    for depth, count in enumerate(blocks):
        for block, (ours, theirs) in itertools.product(range(count + 1), patterns.items()):
            place = {"depth": depth, "rank": len(blocks) - 1 - depth, "block": block}
            units[ours.format(**place)] = theirs.format(**place)
    return units
