"""A network inside a checkpoint, read through one family's names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from convert.architectures.family import Family
from convert.architectures.flags import Flags
from convert.architectures.structure import Pool, Variant
from convert.containers.descriptor import TensorDescriptor
from convert.plumbing.errors import ConvertError

# The runner's limits.
MAX_LEVELS = 12
MAX_BLOCKS = 32
MAX_CHANNELS = 65536


@dataclass(frozen=True)
class StateDict:
    """The tensors of one network, without the prefix that they have in the checkpoint."""

    family: Family
    prefix: str
    tensors: Mapping[str, TensorDescriptor]
    notes: tuple[str, ...] = ()
    implied: Flags = field(default_factory=dict)  # by what else the checkpoint holds
    modules: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        paths = [name.split(".")[:8] for name in self.tensors]
        modules = {".".join(path[:end]) for path in paths for end in range(1, len(path) + 1)}
        object.__setattr__(self, "modules", frozenset(modules))

    def count(self, module: str) -> int:
        """The length of a list of submodules, which one missing member does not shorten."""
        present = (
            i for i in range(MAX_LEVELS * (MAX_BLOCKS + 2)) if f"{module}.{i}" in self.modules
        )
        return max(present, default=-1) + 1

    def tensor(self, name: str) -> TensorDescriptor:
        if name not in self.tensors:
            raise self.missing(name)
        return self.tensors[name]

    def length(self, name: str, axis: int) -> int:
        tensor = self.tensor(name)
        if axis >= tensor.ndim or tensor.size == 0:
            raise ConvertError(
                f"the tensor '{tensor.name}' has the impossible shape {tensor.shape}; convert a "
                "checkpoint of an unmodified network"
            )
        return tensor.shape[axis]

    def missing(self, name: str) -> ConvertError:
        return ConvertError(
            f"the tensor '{self.prefix}{name}' is missing; convert a checkpoint that holds the "
            "whole network"
        )


@dataclass(frozen=True)
class Naming:
    """Where a family keeps each of our layers."""

    blocks: tuple[int, ...]  # of each level, on the way down
    units: Mapping[str, str]  # a block or a lone layer: "down.0.1.res" is "input_blocks.2.0"
    members: Mapping[str, tuple[str, ...]]  # in a block; a layer may be stored in several pieces
    pool: Pool | None = None  # of a classifier
    middle_may_lack: bool = False  # its attention, or that one's norm
    variant: Variant = field(default_factory=Variant)

    def modules(self, layer: str) -> tuple[str, ...]:
        if layer in self.units:
            return (self.units[layer],)
        unit, _, member = layer.rpartition(".")
        return tuple(f"{self.units[unit]}.{name}" for name in self.members.get(member, (member,)))

    def weights(self, layer: str) -> tuple[str, ...]:
        # The attention pool's positions are a bare parameter.
        suffix = "" if layer == "output.position" else ".weight"
        return tuple(module + suffix for module in self.modules(layer))
