"""What a family of checkpoints tells the converter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from convert.networks.reading import Reading
from convert.networks.state_dict import StateDict
from convert.settings.given import Given, Recognised
from convert.settings.published import Published


@dataclass(frozen=True)
class Family:
    name: str
    # Two tensors, so that a network which lacks one is still found and told what it lacks.
    markers: tuple[str, ...]
    read: Callable[[StateDict], list[Reading]]
    recognise: Callable[[StateDict, Given], Recognised]
    published: Sequence[Published] = ()
    # For a family that has no markers, since another's find its networks: whether this is one.
    claims: Callable[[StateDict], bool] = lambda _: False
