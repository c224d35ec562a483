"""What is said of a checkpoint, and what comes of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convert.networks.model import Model
from convert.networks.state_dict import StateDict
from convert.plumbing.errors import MissingFlagsError
from convert.settings.flags import SAMPLING, Flags, values_of


@dataclass(frozen=True)
class Given:
    flags: Flags
    configs: Sequence[Path] = ()
    checkpoint: Path = Path()
    like: str | None = None  # the name of a published model
    implied: Flags = field(default_factory=dict)  # by what else the checkpoint holds


@dataclass(frozen=True)
class Doubt:
    """What nobody has vouched for, which a measurement of the weights may settle."""

    assumed: Collection[str] = ()  # the flags that were neither stated nor identified
    question: MissingFlagsError | None = None  # with one, the model is good only for measuring
    if_confirmed: str | None = None  # a note, where a clear measurement answers the question


@dataclass(frozen=True)
class Recognised:
    family: str
    state: StateDict  # as in the checkpoint
    model: Model
    settings: Flags  # what the shapes hide, and where each value came from
    notes: Sequence[str] = ()
    configs: Sequence[Path] = ()  # those that were read
    doubt: Doubt = Doubt()
    arguments: Sequence[Mapping[str, Any]] = ()  # that build it in its own code, if not its flags

    def for_sampling(self, flags: Flags) -> "Recognised":
        """With the flags that mean the same in every family."""
        if self.model.diffusion is None:
            return self
        given = {name: flags[name] for name in SAMPLING if name in flags}
        fields = {name.removeprefix("default_"): v for name, v in values_of(given).items()}
        ends = tuple(map(float, fields.pop("data_range", "-1,1").split(",")))
        diffusion = replace(self.model.diffusion, **fields)
        model = replace(self.model, diffusion=diffusion, data_range=ends)
        return replace(self, model=model, settings=self.settings | given)
