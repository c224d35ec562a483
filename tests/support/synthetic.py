"""GGUF files made straight from docs/gguf-format.md, with values that no checkpoint would have."""

import math
import os
from dataclasses import dataclass

import gguf
import numpy as np
from hypothesis import strategies as st

from tests.support.cases import synthesized

Value = gguf.GGUFValueType
TYPES = ["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q4_0"]


@dataclass(frozen=True)
class Level:
    channels: int = 32
    blocks: int = 1
    down_heads: int = 0
    up_heads: int = 0
    resampling: str = "conv"


@dataclass(frozen=True)
class Design:
    kind: str = "unet"
    levels: tuple[Level, ...] = (Level(),)
    height: int = 2
    width: int = 2
    image_channels: int = 3
    classes: int = 0  # a classifier's outputs, or the labels that a UNet takes
    sinusoid: int = 4
    embedding: int = 8
    scale_shift: bool = False
    padding: int = 1
    middle_heads: int = 0
    middle_norm: bool = True
    variance: str = "fixed_small"
    pool: str = "adaptive"
    pool_heads: int = 1
    types: tuple[str, ...] = ("F32",)  # taken in turn

    @property
    def inputs(self):
        return self.image_channels * (2 if self.kind == "upsampler" else 1)

    @property
    def outputs(self):
        if self.kind == "classifier":
            return self.classes
        return self.image_channels * (2 if self.variance.startswith("learned") else 1)

    @property
    def labels(self):
        return 0 if self.kind == "classifier" else self.classes


def heads_of(channels):
    return st.sampled_from([n for n in range(1, channels + 1) if channels % n == 0])


@st.composite
def levels(draw):
    channels = draw(st.sampled_from([32, 32, 64, 96]))
    heads = st.just(0) | heads_of(channels)
    resampling = draw(st.sampled_from(["conv", "block"]))
    return Level(channels, draw(st.integers(1, 2)), draw(heads), draw(heads), resampling)


@st.composite
def designs(draw):
    kind = draw(st.sampled_from(["unet", "upsampler", "classifier"]))
    stack = tuple(draw(st.lists(levels(), min_size=1, max_size=3)))
    sides = st.integers(1, 5).map(lambda side: side << (len(stack) - 1))
    return Design(
        kind=kind,
        levels=stack,
        height=draw(sides),
        width=draw(sides),
        image_channels=draw(st.sampled_from([1, 2, 3, 7, 32])),
        classes=draw(st.integers(2 if kind == "classifier" else 0, 33)),
        sinusoid=draw(st.sampled_from([4, 5, 32, 33])),
        embedding=draw(st.sampled_from([1, 3, 32, 70])),
        scale_shift=draw(st.booleans()),
        padding=int(kind == "classifier" or draw(st.booleans())),
        middle_heads=draw(st.just(0) | heads_of(stack[-1].channels)),
        middle_norm=kind == "classifier" or draw(st.booleans()),
        variance=draw(st.sampled_from(["fixed_small", "fixed_large", "learned", "learned_range"])),
        pool=draw(st.sampled_from(["adaptive", "attention", "spatial", "spatial_v2"])),
        pool_heads=draw(heads_of(stack[-1].channels)),
        types=tuple(draw(st.lists(st.sampled_from(TYPES), min_size=1, max_size=5))),
    )


HIDDEN = 256


def keys(design):
    ways = [level.resampling for level in design.levels]
    is_classifier = design.kind == "classifier"
    found = {
        "format_version": 1,
        "kind": design.kind,
        "image.height": design.height,
        "image.width": design.width,
        "image.channels": design.image_channels,
        "unet.in_channels": design.inputs,
        "unet.out_channels": design.outputs,
        "unet.class_count": design.labels,
        "unet.sinusoid_channels": design.sinusoid,
        "unet.embedding_channels": design.embedding,
        "unet.frequency_shift": 0.0,
        "unet.norm_epsilon": 1.0,  # with less, the norm of a tiny group would magnify rounding
        "unet.scale_shift": design.scale_shift,
        "unet.downsample_padding": design.padding,
        "unet.middle_heads": design.middle_heads,
        "unet.middle_attention_norm": design.middle_norm,
        "unet.downsample": [*ways[:-1], "none"],
        "unet.upsample": ["none"] * len(ways) if is_classifier else ["none", *ways[1:]],
    }
    for name in ("channels", "blocks", "down_heads", "up_heads"):
        found[f"unet.{name}"] = [getattr(level, name) for level in design.levels]
    if is_classifier:
        return found | {
            "classifier.pool": design.pool,
            "classifier.pool_heads": design.pool_heads,
            "classifier.hidden_channels": HIDDEN,
        }
    return found | {
        "diffusion.betas": [0.1, 0.2, 0.3, 0.4],
        "diffusion.prediction": "epsilon",
        "diffusion.variance": design.variance,
        "diffusion.timestep_scale": 1.0,
        "diffusion.clip_denoised": True,
        "upsampler.low_res_size": 1,
    }


class Shapes(dict):
    def __init__(self, design):
        super().__init__()
        self.design = design
        self.layer("time.0", design.embedding, design.sinusoid)
        self.layer("time.1", design.embedding, design.embedding)
        if design.labels:
            self["label.weight"] = (design.labels, design.embedding)
        skips = self.descend()
        if design.kind == "classifier":
            self.classify(skips)
        else:
            self.ascend(skips)

    def layer(self, name, *shape):
        self.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def residual(self, name, before, after):
        self.layer(f"{name}.norm1", before)
        self.layer(f"{name}.conv1", after, 3, 3, before)
        self.layer(f"{name}.time", after * (1 + self.design.scale_shift), self.design.embedding)
        self.layer(f"{name}.norm2", after)
        self.layer(f"{name}.conv2", after, 3, 3, after)
        if before != after:
            self.layer(f"{name}.skip", after, before)

    def block(self, name, before, after, heads, normalised=True):
        self.residual(f"{name}.res", before, after)
        if heads and normalised:
            self.layer(f"{name}.attn.norm", after)
        if heads:
            self.layer(f"{name}.attn.qkv", 3 * after, after)
            self.layer(f"{name}.attn.out", after, after)

    def resample(self, name, level):
        if level.resampling == "block":
            self.residual(name, level.channels, level.channels)
        else:
            self.layer(name, level.channels, 3, 3, level.channels)

    def descend(self):
        design = self.design
        skips = [design.levels[0].channels]
        self.layer("input", skips[0], 3, 3, design.inputs)
        for depth, level in enumerate(design.levels):
            for i in range(level.blocks):
                self.block(f"down.{depth}.{i}", skips[-1], level.channels, level.down_heads)
                skips.append(level.channels)
            if depth < len(design.levels) - 1:
                self.resample(f"down.{depth}.resample", level)
                skips.append(level.channels)
        self.block("middle.0", skips[-1], skips[-1], design.middle_heads, design.middle_norm)
        self.block("middle.1", skips[-1], skips[-1], 0)
        return skips

    def ascend(self, skips):
        channels = skips[-1]
        for depth, level in reversed(list(enumerate(self.design.levels))):
            for i in range(level.blocks + 1):
                inputs, channels = channels + skips.pop(), level.channels
                self.block(f"up.{depth}.{i}", inputs, channels, level.up_heads)
            if depth:
                self.resample(f"up.{depth}.resample", level)
        self.layer("output.norm", channels)
        self.layer("output.conv", self.design.outputs, 3, 3, channels)

    def classify(self, skips):
        design, channels = self.design, skips[-1]
        if design.pool.startswith("spatial"):
            self.layer("output.hidden", HIDDEN, sum(skips) + channels)
            channels = HIDDEN
        if design.pool != "spatial":
            self.layer("output.norm", channels)
        if design.pool == "attention":
            pixels = design.height * design.width >> 2 * (len(design.levels) - 1)
            self["output.position.weight"] = (1 + pixels, channels)
            self.layer("output.qkv", 3 * channels, channels)
        self.layer("output.classes", design.outputs, channels)


def write(design, path, hollow=False):
    """A `hollow` file is sparse: its weights are zeros that take no room."""
    writer = gguf.GGUFWriter(path, "adm")
    scalars = {int: Value.UINT32, float: Value.FLOAT32, bool: Value.BOOL, str: Value.STRING}
    for key, value in keys(design).items():
        if isinstance(value, list):
            item = (scalars | {float: Value.FLOAT64})[type(value[0])]
            writer.add_key_value(f"adm.{key}", value, Value.ARRAY, item)
        else:
            writer.add_key_value(f"adm.{key}", value, scalars[type(value)])

    tensors, total = [], 0
    for i, (name, shape) in enumerate(Shapes(design).items()):
        kind = gguf.GGMLQuantizationType[design.types[i // 2 % len(design.types)]]
        if len(shape) == 1 or shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
            kind = gguf.GGMLQuantizationType.F32
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
        tensors.append((name, shape, kind))
        total += writer.ggml_pad(size, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    if not hollow:
        for name, shape, kind in tensors:
            writer.write_tensor_data(gguf.quantize(synthesized(name, shape, 0), kind))
    writer.close()
    if hollow:
        os.truncate(path, writer.ggml_pad(path.stat().st_size, writer.data_alignment) + total)
    return path
