"""What shapes reveal about a network, and the layers that follow from it, under our names."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

NORM_GROUPS = 32

Resampling = Literal["none", "conv", "block"]
Pool = Literal["adaptive", "attention", "spatial", "spatial_v2"]


@dataclass(frozen=True)
class Level:
    channels: int
    blocks: int  # on the way down; the way up has one more
    down_attention: bool
    up_attention: bool
    downsample: Resampling  # to the next coarser level
    upsample: Resampling  # to the next finer level


@dataclass(frozen=True)
class ClassifierHead:
    pool: Pool
    hidden_channels: int = 0  # of the spatial pools
    tokens: int = 0  # of the attention pool: the pixels, and their mean


@dataclass(frozen=True)
class Structure:
    in_channels: int
    out_channels: int  # a classifier's classes
    class_count: int  # labels that the network takes; 0 if unconditional
    sinusoid_channels: int
    embedding_channels: int
    scale_shift: bool
    middle_attention: bool
    middle_attention_norm: bool
    levels: tuple[Level, ...]  # the finest first
    head: ClassifierHead | None  # a classifier has this in place of the way up

    @property
    def size_multiple(self) -> int:
        return 1 << len(self.levels) - 1

    @property
    def channel_mult(self) -> tuple[float, ...]:
        return tuple(level.channels / self.sinusoid_channels for level in self.levels)

    @property
    def attention_factors(self) -> set[int]:
        """The downsampling factors of the levels that have attention."""
        return {1 << depth for depth, level in enumerate(self.levels) if level.down_attention}


@dataclass(frozen=True)
class Layer:
    """`shape` is the weight's: [channels], [outputs, inputs] or [outputs, 3, 3, inputs]."""

    name: str
    shape: tuple[int, ...]
    has_bias: bool = True


def _conv(name: str, inputs: int, outputs: int) -> Layer:
    return Layer(name, (outputs, 3, 3, inputs))


def _residual(structure: Structure, name: str, inputs: int, outputs: int) -> Iterator[Layer]:
    time_outputs = 2 * outputs if structure.scale_shift else outputs
    yield Layer(f"{name}.norm1", (inputs,))
    yield _conv(f"{name}.conv1", inputs, outputs)
    yield Layer(f"{name}.time", (time_outputs, structure.embedding_channels))
    yield Layer(f"{name}.norm2", (outputs,))
    yield _conv(f"{name}.conv2", outputs, outputs)
    if inputs != outputs:
        yield Layer(f"{name}.skip", (outputs, inputs))


def _attention(name: str, channels: int, normalised: bool = True) -> Iterator[Layer]:
    if normalised:
        yield Layer(f"{name}.norm", (channels,))
    yield Layer(f"{name}.qkv", (3 * channels, channels))
    yield Layer(f"{name}.out", (channels, channels))


def _resampler(structure: Structure, name: str, kind: Resampling, channels: int) -> Iterator[Layer]:
    if kind == "block":
        yield from _residual(structure, name, channels, channels)
    elif kind == "conv":
        yield _conv(name, channels, channels)


def _skip_channels(structure: Structure) -> list[int]:
    """The channels of the input layer's result, and of each block's on the way down."""
    channels = [structure.levels[0].channels]
    for level in structure.levels:
        channels += [level.channels] * (level.blocks + (level.downsample != "none"))
    return channels


def _encoder(structure: Structure) -> Iterator[Layer]:
    embedding, width = structure.embedding_channels, structure.levels[0].channels
    yield Layer("time.0", (embedding, structure.sinusoid_channels))
    yield Layer("time.1", (embedding, embedding))
    if structure.class_count:
        yield Layer("label", (structure.class_count, embedding), has_bias=False)
    yield _conv("input", structure.in_channels, width)
    for depth, level in enumerate(structure.levels):
        for block in range(level.blocks):
            yield from _residual(structure, f"down.{depth}.{block}.res", width, level.channels)
            width = level.channels
            if level.down_attention:
                yield from _attention(f"down.{depth}.{block}.attn", width)
        yield from _resampler(structure, f"down.{depth}.resample", level.downsample, width)
    yield from _residual(structure, "middle.0.res", width, width)
    if structure.middle_attention:
        yield from _attention("middle.0.attn", width, structure.middle_attention_norm)
    yield from _residual(structure, "middle.1.res", width, width)


def _decoder(structure: Structure) -> Iterator[Layer]:
    skips, width = _skip_channels(structure), structure.levels[-1].channels
    for depth, level in reversed(list(enumerate(structure.levels))):
        for block in range(level.blocks + 1):
            inputs, width = width + skips.pop(), level.channels
            yield from _residual(structure, f"up.{depth}.{block}.res", inputs, width)
            if level.up_attention:
                yield from _attention(f"up.{depth}.{block}.attn", width)
        yield from _resampler(structure, f"up.{depth}.resample", level.upsample, width)
    yield Layer("output.norm", (width,))
    yield _conv("output.conv", width, structure.out_channels)


def _classifier_head(structure: Structure, head: ClassifierHead) -> Iterator[Layer]:
    width = structure.levels[-1].channels
    if head.hidden_channels:
        yield Layer("output.hidden", (head.hidden_channels, sum(_skip_channels(structure)) + width))
        width = head.hidden_channels
    if head.pool != "spatial":
        yield Layer("output.norm", (width,))
    if head.pool == "attention":
        yield Layer("output.position", (head.tokens, width), has_bias=False)
        yield Layer("output.qkv", (3 * width, width))
    yield Layer("output.classes", (structure.out_channels, width))


def layers(structure: Structure) -> Iterator[Layer]:
    """Every layer that has weights, in the order in which the network runs."""
    yield from _encoder(structure)
    if structure.head is None:
        yield from _decoder(structure)
    else:
        yield from _classifier_head(structure, structure.head)
