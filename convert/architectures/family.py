"""What a family of checkpoints tells the converter. Each has its file in convert/families."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convert.architectures.flags import Flags
from convert.architectures.mapping import MappedTensor
from convert.architectures.model import Model
from convert.architectures.published import Published
from convert.plumbing.errors import MissingFlagsError

if TYPE_CHECKING:
    from convert.architectures.state_dict import Naming, StateDict


@dataclass(frozen=True)
class Given:
    """What the user says of a checkpoint."""

    flags: Flags
    configs: Sequence[Path] = ()
    checkpoint: Path = Path()
    like: str | None = None  # the name of a published model


@dataclass(frozen=True)
class Doubt:
    """What nobody has vouched for, which a measurement of the weights may settle."""

    assumed: Collection[str] = ()  # the flags that were neither stated nor identified
    question: MissingFlagsError | None = None  # with one, the model is good only for measuring
    if_confirmed: str | None = None  # a note, where a clear measurement answers the question


@dataclass(frozen=True)
class Recognised:
    state: "StateDict"
    model: Model
    tensors: list[MappedTensor]
    configs: Sequence[Path]  # those that were read
    doubt: Doubt = Doubt()
    arguments: Sequence[Mapping[str, Any]] = ()  # that build it in its own code, if not its flags


@dataclass(frozen=True)
class Family:
    name: str
    # Two tensors, so that a network which lacks one is still found and told what it lacks.
    markers: tuple[str, str]
    # Gives the tensors in the shapes that the runner takes, and where each of our layers is. There
    # is one naming, except for a classifier, whose blocks can be cut into levels in several ways.
    prepare: Callable[["StateDict"], tuple["StateDict", list["Naming"]]]
    recognise: Callable[["StateDict", Given], Recognised]
    published: Sequence[Published] = ()
