"""Folds the families' conventions into the weights, so that the runner knows only one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from convert.architectures.model import Model
from convert.containers.descriptor import TensorDescriptor


@dataclass(frozen=True)
class MappedTensor:
    """The values of `parts`, one after another in C order, make a tensor of this shape."""

    name: str
    shape: tuple[int, ...]
    parts: tuple[TensorDescriptor, ...]
    swap_halves: bool = False  # of the last axis
    scale: float = 1.0


# The layers whose results are summed at the end of a block. The runner scales a bare input itself.
_SUMMED = re.compile(r"\.(conv2|skip|out|pyramid)\.")


def _rows_by_role(qkv: TensorDescriptor, heads: int) -> tuple[TensorDescriptor, ...]:
    """From [head][q, k, v][channel] to [q, k, v][head][channel]."""
    width = qkv.shape[0] // (3 * heads)
    starts = [(3 * head + role) * width for role in range(3) for head in range(heads)]
    return tuple(qkv[start : start + width] for start in starts)


def map_tensors(
    model: Model, tensors: Mapping[str, tuple[TensorDescriptor, ...]]
) -> Iterator[MappedTensor]:
    for name, parts in tensors.items():
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        if model.conventions.heads_outermost and ".attn.qkv." in name:
            yield MappedTensor(name, shape, _rows_by_role(parts[0], model.heads.of_layer(name)))
        else:
            swap = model.conventions.sines_first and name == "time.0.weight"
            scale = model.conventions.skip_scale if _SUMMED.search(name) else 1.0
            yield MappedTensor(name, shape, parts, swap, scale)
