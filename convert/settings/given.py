"""What is said of a checkpoint, and what comes of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convert.containers.attributes import Pickled
from convert.networks.model import Model
from convert.networks.state_dict import StateDict
from convert.plumbing.errors import MissingFlagsError
from convert.settings.table import SAMPLING
from convert.settings.values import Flags, Values, values_of


@dataclass(frozen=True)
class Given:
    flags: Flags
    configs: Sequence[Path] = ()
    checkpoint: Path = Path()
    like: str | None = None  # the name of a published model
    implied: Flags = field(default_factory=dict)  # by what else the checkpoint holds
    vouched: frozenset[str] = frozenset()  # the flags that were saved with these very weights
    # With None for a setting of which the weights say only that its default is wrong.
    measured: Flags = field(default_factory=dict)
    module: Pickled | None = None  # a live one, in which case `checkpoint` is only a name


@dataclass(frozen=True)
class Doubt:
    """What a measurement of the weights may settle."""

    measurable: Collection[str] = ()  # the flags that are worth asking them about
    stated: Flags = field(default_factory=dict)  # which they may contradict, but not overrule
    question: MissingFlagsError | None = None  # with one, the model is good only for measuring
    may_be_weak: bool = False  # and then need another default sampler


@dataclass(frozen=True)
class Recognised:
    family: str
    state: StateDict  # as in the checkpoint
    model: Model
    settings: Flags  # what the shapes hide, and where each value came from
    values: Values = field(default_factory=dict)  # of every hidden setting, defaults included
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
        ranges = {
            name: tuple(map(float, fields.pop(name).split(",")))
            for name in ("data_range", "condition_range")
            if name in fields
        }
        empty = fields.pop("null_class", None)
        if "sampler" in fields:  # the authors' steps were for their own
            fields["steps"] = 0
        diffusion = replace(self.model.diffusion, **fields)
        model = replace(self.model, diffusion=diffusion, null_class=empty, **ranges)  # type: ignore[arg-type]
        return replace(self, model=model, settings=self.settings | given)
