"""The builder of a network's program, which docs/gguf-format.md defines.

Each call that has weights takes them from the checkpoint, checks their shapes, and gives them our
name and our layout. `name` is always ours, and `module` the checkpoint's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convert.containers import dtypes
from convert.containers.descriptor import TensorDescriptor
from convert.networks.state_dict import UNMODIFIED, StateDict
from convert.plumbing.errors import ConvertError, MissingFlagsError, some_of

# The runner's limits.
MAX_CALLS = 10_000
MAX_CHANNELS = 65536
_OPERANDS, _NUMBERS = 2, 5  # of each call

Parts = tuple[TensorDescriptor, ...]
Key = bool | int | float | str | list[int] | list[float] | list[str]  # a value in the file


@dataclass(frozen=True)
class MappedTensor:
    """The values of `parts`, one after another in C order, make a tensor of this shape."""

    name: str
    shape: tuple[int, ...]
    parts: Parts
    roll: tuple[int, int] = (0, 0)  # so many items of the last axis, and how far they move round
    scale: float = 1.0


@dataclass(frozen=True)
class Value:
    """What a call gives."""

    number: int  # calls count from 1
    channels: int


@dataclass(frozen=True)
class Call:
    operation: str
    layer: str
    operands: Sequence[Value | None]
    numbers: Sequence[float]


def outside_limits(what: str) -> ConvertError:
    return ConvertError(
        f"the network is outside the runner's limits of {what}; only --raw can convert it"
    )


class Program:
    def __init__(self, network: StateDict) -> None:
        self.network = network
        self.calls: list[Call] = []
        self.tensors: dict[str, MappedTensor] = {}
        self.frequencies: Sequence[float] = ()
        self._used: set[str] = set()

    def image(self, channels: int) -> Value:
        return self._call("image", channels, numbers=[channels])

    def time(self, channels: int, frequencies: Sequence[float]) -> Value:
        """Its cosines at these frequencies, and then its sines."""
        self.frequencies = frequencies
        return self._call("time", channels, numbers=[channels])

    def label(self, name: str, module: str, channels: int) -> Value:
        """The class's row of a table."""
        classes = self.network.length(f"{module}.weight", 0)
        self._take(f"{name}.weight", [f"{module}.weight"], (classes, channels))
        return self._call("label", channels, name, numbers=[channels, classes])

    def conv(
        self,
        x: Value,
        name: str,
        *modules: str,
        size: int = 1,
        outputs: int | None = None,
        stride: int = 1,
        padding: int | None = None,
        addend: Value | None = None,
        addend_scale: float = 1,
    ) -> Value:
        """Also a linear layer. The outputs of several modules follow one another."""
        outputs = outputs or self.network.length(f"{modules[0]}.weight", 0) * len(modules)
        rows = outputs // len(modules)
        shape = (rows, x.channels) if size == 1 else (rows, x.channels, size, size)
        self._take(f"{name}.weight", [f"{module}.weight" for module in modules], shape)
        self._take(f"{name}.bias", [f"{module}.bias" for module in modules], (rows,))
        numbers = outputs, size, stride, (size - 1) // 2 if padding is None else padding
        return self._call("conv", outputs, name, [x, addend], [*numbers, addend_scale])

    def norm(
        self,
        x: Value,
        name: str,
        module: str,
        groups: int,
        epsilon: float,
        silu: bool = False,
        modulation: Value | None = None,
    ) -> Value:
        for part in ("weight", "bias"):
            self._take(f"{name}.{part}", [f"{module}.{part}"], (x.channels,))
        if x.channels % groups:
            raise MissingFlagsError(
                f"{groups} groups do not divide the {x.channels} channels of a norm; give the "
                "number that the model was trained with",
                {"norm_num_groups": "GROUPS"},
            )
        return self._call("norm", x.channels, name, [x, modulation], [groups, epsilon, silu])

    def attention(self, qkv: Value, heads: int) -> Value:
        return self._call("attention", qkv.channels // 3, operands=[qkv], numbers=[heads])

    def concat(self, first: Value, second: Value) -> Value:
        return self._call("concat", first.channels + second.channels, operands=[first, second])

    def tokens(self, x: Value, name: str, parameter: str) -> Value:
        """The parameter has a column for the mean's position, and one for each pixel's."""
        count = self.network.length(parameter, 1)
        self._take(f"{name}.weight", [parameter], (x.channels, count), TensorDescriptor.transpose)
        return self._call("tokens", x.channels, name, [x])

    def apply(self, operation: str, x: Value) -> Value:
        """One of silu, relu, downsample, upsample, mean and first_token."""
        return self._call(operation, x.channels, operands=[x])

    def fold(self, name: str, **changes: object) -> None:
        """Change a tensor on its way into the file."""
        self.tensors[name] = replace(self.tensors[name], **changes)  # type: ignore[arg-type]

    def keep_first(self, outputs: int, scale: float) -> None:
        """Of the latest convolution's outputs, which are also scaled."""
        call = self.calls[-1]
        self.calls[-1] = replace(call, numbers=[outputs, *call.numbers[1:]])
        for name in (f"{call.layer}.weight", f"{call.layer}.bias"):
            rows = self.tensors[name].parts[0][:outputs]
            self.fold(name, shape=rows.shape, parts=(rows,), scale=scale)

    def require_all_used(self) -> None:
        tensors = self.network.tensors
        if unused := [tensor.name for name, tensor in tensors.items() if name not in self._used]:
            raise ConvertError(
                f"the network has no use for {some_of(unused)}; if the model needs them it is not "
                "supported, and if not, remove them and save again"
            )

    def keys(self) -> dict[str, Key]:
        calls = self.calls
        operands = ([*call.operands, None, None][:_OPERANDS] for call in calls)
        numbers = ([*call.numbers, *[0] * _NUMBERS][:_NUMBERS] for call in calls)
        keys: dict[str, Key] = {
            "operations": [call.operation for call in calls],
            "layers": [call.layer for call in calls],
            "operands": [value.number if value else 0 for row in operands for value in row],
            "numbers": np.array(list(numbers), np.float32).ravel().tolist(),
        }
        return keys | ({"frequencies": [*map(float, self.frequencies)]} if self.frequencies else {})

    def _call(
        self,
        operation: str,
        channels: int,
        layer: str = "",
        operands: Sequence[Value | None] = (),
        numbers: Sequence[float] = (),
    ) -> Value:
        self.calls.append(Call(operation, layer, operands, numbers))
        if len(self.calls) > MAX_CALLS or channels > MAX_CHANNELS:
            raise outside_limits(f"{MAX_CALLS:,} operations and {MAX_CHANNELS} channels")
        return Value(len(self.calls), channels)

    def _take(
        self,
        name: str,
        pieces: Sequence[str],
        shape: tuple[int, ...],
        view: Callable[[TensorDescriptor], TensorDescriptor] = lambda tensor: tensor,
    ) -> None:
        """`shape` is that of each piece, in PyTorch's layout."""
        parts = tuple(view(_in_our_layout(self.network.tensor(p), shape)) for p in pieces)
        stacked = len(parts) * parts[0].shape[0], *parts[0].shape[1:]
        self.tensors[name] = MappedTensor(name, stacked, parts)
        self._used.update(pieces)


def _in_our_layout(tensor: TensorDescriptor, shape: tuple[int, ...]) -> TensorDescriptor:
    # A linear layer may be stored as a convolution of size 1.
    trailing = tensor.ndim - 2 if len(shape) == 2 else 0
    if tensor.shape != (*shape, *[1] * trailing):
        raise ConvertError(
            f"the tensor '{tensor.name}' has shape {tensor.shape}, where the rest of the network "
            f"needs {shape}; {UNMODIFIED}"
        )
    if tensor.unreadable is None and not dtypes.is_floating(tensor.dtype):
        raise ConvertError(
            f"the tensor '{tensor.name}' is of type {tensor.dtype}; convert a checkpoint whose "
            "weights are floating-point numbers"
        )
    return tensor.transpose(0, 2, 3, 1) if len(shape) == 4 else tensor[(..., *[0] * trailing)]
