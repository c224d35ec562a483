"""What shapes reveal about a network, and the layers that follow from it, under our names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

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
class Variant:
    """Where a network departs from ADM's design, as the SongUNet does."""

    first_channels: int = 0  # of the first convolution, if not the finest level's
    resampling: Literal["plain", "projected", "blurred"] = "plain"  # see docs/gguf-format.md
    pyramid: bool = False  # a strided convolution of the input is added after each step down
    attends_once: bool = False  # on the way up, only after a level's last block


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
    variant: Variant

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
class Block:
    """As docs/gguf-format.md describes it."""

    name: str
    kind: Literal["conv", "residual", "pyramid", "attention", "attention_without_norm"]
    channels: int
    resize: Literal["none", "down", "up"] = "none"
    skip: Literal["none", "save", "join"] = "none"


def blocks(structure: Structure) -> Iterator[Block]:
    """The network's body, in the order in which it runs."""

    def resampler(name: str, way: Resampling, channels: int) -> Block:
        return Block(f"{name}.resample", "conv" if way == "conv" else "residual", channels)

    def pair(name: str, channels: int, attends: bool) -> list[Block]:
        both = [
            Block(f"{name}.res", "residual", channels),
            Block(f"{name}.attn", "attention", channels),
        ]
        return both[: 1 + attends]

    variant = structure.variant
    yield Block(
        "input", "conv", variant.first_channels or structure.levels[0].channels, skip="save"
    )
    for depth, level in enumerate(structure.levels):
        for i in range(level.blocks):
            *first, last = pair(f"down.{depth}.{i}", level.channels, level.down_attention)
            yield from (*first, replace(last, skip="save"))
        if level.downsample != "none":
            block = resampler(f"down.{depth}", level.downsample, level.channels)
            yield replace(block, resize="down", skip="none" if variant.pyramid else "save")
            if variant.pyramid:
                yield Block(f"down.{depth}.pyramid", "pyramid", level.channels, skip="save")
    for block in pair("middle.0", level.channels, structure.middle_attention):
        is_bare = block.kind == "attention" and not structure.middle_attention_norm
        yield replace(block, kind="attention_without_norm") if is_bare else block
    yield from pair("middle.1", level.channels, False)
    for depth, level in reversed([] if structure.head else list(enumerate(structure.levels))):
        for i in range(level.blocks + 1):
            attends = level.up_attention and (i == level.blocks or not variant.attends_once)
            block, *rest = pair(f"up.{depth}.{i}", level.channels, attends)
            yield from (replace(block, skip="join"), *rest)
        if level.upsample != "none":
            yield replace(resampler(f"up.{depth}", level.upsample, level.channels), resize="up")


@dataclass(frozen=True)
class Layer:
    """`shape` is the weight's: [channels], [outputs, inputs] or [outputs, k, k, inputs]."""

    name: str
    shape: tuple[int, ...]
    has_bias: bool = True


def _conv(name: str, inputs: int, outputs: int) -> Layer:
    return Layer(name, (outputs, 3, 3, inputs))


def _residual(structure: Structure, block: Block, inputs: int) -> Iterator[Layer]:
    name, outputs = block.name, block.channels
    resampling = "plain" if block.resize == "none" else structure.variant.resampling
    time_outputs = 2 * outputs if structure.scale_shift else outputs
    yield Layer(f"{name}.norm1", (inputs,))
    if resampling == "blurred":
        yield _conv(f"{name}.blur", inputs, inputs)
    yield _conv(f"{name}.conv1", inputs, outputs)
    yield Layer(f"{name}.time", (time_outputs, structure.embedding_channels))
    yield Layer(f"{name}.norm2", (outputs,))
    yield _conv(f"{name}.conv2", outputs, outputs)
    if resampling == "blurred":
        yield _conv(f"{name}.skip", inputs, outputs)
    elif inputs != outputs or resampling == "projected":
        yield Layer(f"{name}.skip", (outputs, inputs))


def _attention(name: str, channels: int, normalised: bool) -> Iterator[Layer]:
    if normalised:
        yield Layer(f"{name}.norm", (channels,))
    yield Layer(f"{name}.qkv", (3 * channels, channels))
    yield Layer(f"{name}.out", (channels, channels))


def _classifier_head(head: ClassifierHead, width: int, saved: int, classes: int) -> Iterator[Layer]:
    if head.hidden_channels:
        yield Layer("output.hidden", (head.hidden_channels, saved + width))
        width = head.hidden_channels
    if head.pool != "spatial":
        yield Layer("output.norm", (width,))
    if head.pool == "attention":
        yield Layer("output.position", (head.tokens, width), has_bias=False)
        yield Layer("output.qkv", (3 * width, width))
    yield Layer("output.classes", (classes, width))


def layers(structure: Structure, body: Sequence[Block] = ()) -> Iterator[Layer]:
    """Every layer that has weights, in the order of running. A `body` stands in for the levels."""
    embedding, width = structure.embedding_channels, structure.in_channels
    yield Layer("time.0", (embedding, structure.sinusoid_channels))
    yield Layer("time.1", (embedding, embedding))
    if structure.class_count:
        yield Layer("label", (structure.class_count, embedding), has_bias=False)
    saved: list[int] = []
    pyramid = width
    for block in body or blocks(structure):
        inputs, width = width + (saved.pop() if block.skip == "join" else 0), block.channels
        saved += [width] * (block.skip == "save")
        if block.kind == "conv":
            yield _conv(block.name, inputs, width)
        elif block.kind == "residual":
            yield from _residual(structure, block, inputs)
        elif block.kind == "pyramid":
            yield Layer(block.name, (width, 6, 6, pyramid))
            pyramid = width
        else:
            yield from _attention(block.name, width, block.kind == "attention")
    if structure.head is not None:
        yield from _classifier_head(structure.head, width, sum(saved), structure.out_channels)
    else:
        yield Layer("output.norm", (width,))
        yield _conv("output.conv", width, structure.out_channels)
