"""A network inside a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from convert.containers.descriptor import Array, TensorDescriptor, Tensors, in_memory
from convert.plumbing.errors import ConvertError

UNMODIFIED = "convert a checkpoint of an unmodified network"
_LONGEST_LIST = 500


@dataclass(frozen=True)
class StateDict:
    """The tensors of one network, without the prefix that they have in the checkpoint."""

    prefix: str
    tensors: Tensors
    checkpoint: Tensors = field(default_factory=dict)  # all that lies in its file, by full names
    modules: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        paths = [name.split(".")[:8] for name in self.tensors]
        modules = {".".join(path[:end]) for path in paths for end in range(1, len(path) + 1)}
        object.__setattr__(self, "modules", frozenset(modules))

    def __contains__(self, module: object) -> bool:
        return module in self.modules

    def children(self, module: str) -> list[str]:
        """A list of submodules, which one missing member does not shorten."""
        numbered = (i for i in reversed(range(_LONGEST_LIST)) if f"{module}.{i}" in self.modules)
        return [f"{module}.{i}" for i in range(next(numbered, -1) + 1)]

    def below(self, prefix: str) -> "StateDict":
        own = {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}
        return StateDict(self.prefix + prefix, own)

    def tensor(self, name: str) -> TensorDescriptor:
        if name not in self.tensors:
            raise self.missing(name)
        return self.tensors[name]

    def length(self, name: str, axis: int) -> int:
        tensor = self.tensor(name)
        if axis >= tensor.ndim or tensor.size == 0:
            raise ConvertError(
                f"the tensor '{tensor.name}' has the impossible shape {tensor.shape}; {UNMODIFIED}"
            )
        return tensor.shape[axis]

    def with_constants(self, constants: Mapping[str, Array]) -> "StateDict":
        """For what the runner's layers have, and a family's lack."""
        source = next(iter(self.tensors.values()))
        added = {
            name: replace(in_memory(source, values), name=self.prefix + name)
            for name, values in constants.items()
        }
        return replace(self, tensors={**self.tensors, **added})

    def missing(self, name: str) -> ConvertError:
        return ConvertError(
            f"the tensor '{self.prefix}{name}' is missing; convert a checkpoint that holds the "
            "whole network"
        )
