"""Works a network's structure out from its shapes, and accounts for every tensor."""

from collections.abc import Iterator
from dataclasses import dataclass

from convert.architectures.state_dict import MAX_BLOCKS, MAX_CHANNELS, MAX_LEVELS, Naming, StateDict
from convert.architectures.structure import (
    ClassifierHead,
    Layer,
    Level,
    Resampling,
    Structure,
    layers,
)
from convert.containers import dtypes
from convert.containers.descriptor import TensorDescriptor
from convert.plumbing.errors import ConvertError, some_of

_UNMODIFIED = "convert a checkpoint of an unmodified network"


@dataclass(frozen=True)
class Reading:
    """A structure, and for each of its tensors the views that are stacked to make it."""

    structure: Structure
    tensors: dict[str, tuple[TensorDescriptor, ...]]


class _Shapes:
    """A network's shapes, by our names."""

    def __init__(self, network: StateDict, naming: Naming) -> None:
        self.network = network
        self.naming = naming

    def has(self, layer: str) -> bool:
        units = self.naming.units
        if layer not in units and layer.rpartition(".")[0] not in units:
            return False
        return not self.network.modules.isdisjoint(self.naming.modules(layer))

    def has_attention(self, blocks: list[str]) -> bool:
        return any(self.has(f"{block}.attn.{part}") for block in blocks for part in ("qkv", "out"))

    def length(self, layer: str, axis: int) -> int:
        return self.network.length(self.naming.weights(layer)[0], axis)

    def resampling(self, layer: str, expected: bool) -> Resampling:
        if not expected:
            return "none"
        return "block" if self.has(f"{layer}.conv1") or self.has(f"{layer}.conv2") else "conv"


def _levels(shapes: _Shapes, has_way_up: bool) -> Iterator[Level]:
    for depth, blocks in enumerate(shapes.naming.blocks):
        last = depth == len(shapes.naming.blocks) - 1
        yield Level(
            channels=shapes.length(f"down.{depth}.0.res.conv1", 0),
            blocks=blocks,
            down_attention=shapes.has_attention([f"down.{depth}.{i}" for i in range(blocks)]),
            up_attention=shapes.has_attention([f"up.{depth}.{i}" for i in range(blocks + 1)]),
            downsample=shapes.resampling(f"down.{depth}.resample", not last),
            upsample=shapes.resampling(f"up.{depth}.resample", has_way_up and depth > 0),
        )


def _head(shapes: _Shapes) -> ClassifierHead | None:
    if (pool := shapes.naming.pool) is None:
        return None
    hidden = shapes.length("output.hidden", 0) if pool.startswith("spatial") else 0
    return ClassifierHead(
        pool, hidden, shapes.length("output.position", 1) if pool == "attention" else 0
    )


def _structure(shapes: _Shapes) -> Structure:
    head = _head(shapes)
    levels = tuple(_levels(shapes, has_way_up=head is None))
    optional = shapes.naming.middle_may_lack
    return Structure(
        in_channels=shapes.length("input", 1),
        out_channels=shapes.length("output.classes" if head else "output.conv", 0),
        class_count=shapes.length("label", 0) if shapes.has("label") and not head else 0,
        sinusoid_channels=shapes.length("time.0", 1),
        embedding_channels=shapes.length("time.0", 0),
        scale_shift=shapes.length("down.0.0.res.time", 0) == 2 * levels[0].channels,
        middle_attention=not optional or shapes.has_attention(["middle.0"]),
        middle_attention_norm=not optional or shapes.has("middle.0.attn.norm"),
        levels=levels,
        head=head,
        variant=shapes.naming.variant,
    )


def _check_limits(structure: Structure) -> None:
    widths = [level.channels for level in structure.levels]
    widths += [structure.in_channels, structure.out_channels]
    widths += [structure.sinusoid_channels, structure.embedding_channels]
    deepest = max(level.blocks for level in structure.levels)
    too_large = (
        len(structure.levels) > MAX_LEVELS or deepest > MAX_BLOCKS or max(widths) > MAX_CHANNELS
    )
    if too_large or structure.sinusoid_channels < 4:
        raise ConvertError(
            f"the network is outside the runner's limits of {MAX_LEVELS} levels, {MAX_BLOCKS} "
            f"blocks in each and 4 to {MAX_CHANNELS} channels; only --raw can convert it"
        )


def _in_our_layout(
    tensor: TensorDescriptor, layer: str, shape: tuple[int, ...]
) -> TensorDescriptor:
    expected: tuple[int, ...]
    if len(shape) == 4:
        expected = shape[0], shape[3], *shape[1:3]
    else:
        expected = shape[::-1] if layer == "output.position" else shape
    # A linear layer may be stored as a convolution of size 1.
    trailing = tensor.ndim - 2 if len(shape) == 2 else 0
    if tensor.shape != (*expected, *[1] * trailing):
        raise ConvertError(
            f"the tensor '{tensor.name}' has shape {tensor.shape}, where the rest of the network "
            f"needs {expected}; {_UNMODIFIED}"
        )
    if tensor.unreadable is None and not dtypes.is_floating(tensor.dtype):
        raise ConvertError(
            f"the tensor '{tensor.name}' is of type {tensor.dtype}; convert a checkpoint whose "
            "weights are floating-point numbers"
        )
    if len(shape) == 4:
        return tensor.transpose(0, 2, 3, 1)
    return tensor.transpose() if layer == "output.position" else tensor[(..., *[0] * trailing)]


def _stored_as(
    naming: Naming, layer: Layer
) -> Iterator[tuple[str, tuple[str, ...], tuple[int, ...]]]:
    """Our name, the checkpoint's names for its pieces, and the shape of each piece."""
    weights = naming.weights(layer.name)
    rows = layer.shape[0] // len(weights)
    yield f"{layer.name}.weight", weights, (rows, *layer.shape[1:])
    if layer.has_bias:
        yield f"{layer.name}.bias", tuple(f"{m}.bias" for m in naming.modules(layer.name)), (rows,)


def _read(
    network: StateDict, naming: Naming, tensors: dict[str, tuple[TensorDescriptor, ...]]
) -> Structure:
    """Infer the structure, and fill `tensors` while checking the checkpoint against it."""
    structure = _structure(_Shapes(network, naming))
    _check_limits(structure)
    used: set[str] = set()
    for layer in layers(structure):
        for name, pieces, shape in _stored_as(naming, layer):
            tensors[name] = tuple(
                _in_our_layout(network.tensor(p), layer.name, shape) for p in pieces
            )
            used.update(pieces)
    if unused := [tensor.name for name, tensor in network.tensors.items() if name not in used]:
        raise ConvertError(
            f"the network has no use for {some_of(unused)}; if the model needs them it is not "
            "supported, and if not, remove them and save again"
        )
    return structure


def readings(network: StateDict) -> list[Reading]:
    """Every structure that the tensors fit exactly. Only a classifier can have several."""
    network, namings = network.family.prepare(network)
    for name in network.tensors:  # first, since a missing weight could pass for another structure
        if name.endswith(".bias"):
            network.tensor(name.removesuffix("bias") + "weight")
    found = []
    failures: list[tuple[int, ConvertError]] = []
    if not namings or min(namings[0].blocks, default=0) < 1:
        raise ConvertError(
            "blocks are missing from the network; convert a checkpoint that is whole"
        )
    for naming in namings:
        tensors: dict[str, tuple[TensorDescriptor, ...]] = {}
        try:
            found.append(Reading(_read(network, naming, tensors), tensors))
        except ConvertError as error:
            failures.append((len(tensors), error))
    if not found:  # the attempt that got furthest best shows what is wrong
        raise max(failures, key=lambda failure: failure[0])[1]
    return found
