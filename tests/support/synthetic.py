"""GGUF files made straight from docs/gguf-format.md, with values that no checkpoint would have."""

import math
import os
import struct
import zlib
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
    groups: int = 32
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
def levels(draw, groups):
    channels = groups * draw(st.sampled_from([1, 1, 2, 3] if groups == 32 else [1, 3, 5, 11, 16]))
    heads = st.just(0) | heads_of(channels)
    resampling = draw(st.sampled_from(["conv", "block"]))
    return Level(channels, draw(st.integers(1, 2)), draw(heads), draw(heads), resampling)


@st.composite
def designs(draw, groups=(32, 32, 1, 2, 4)):
    groups = draw(st.sampled_from(groups))
    kind = draw(st.sampled_from(["unet", "upsampler", "classifier"]))
    stack = tuple(draw(st.lists(levels(groups), min_size=1, max_size=3)))
    sides = st.integers(1, 5).map(lambda side: side << (len(stack) - 1))
    return Design(
        kind=kind,
        levels=stack,
        groups=groups,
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


def keys_of_format_1(design):
    ways = [level.resampling for level in design.levels]
    names = ("channels", "blocks", "down_heads", "up_heads")
    return {
        "unet.middle_heads": design.middle_heads,
        "unet.middle_attention_norm": design.middle_norm,
        "unet.downsample": [*ways[:-1], "none"],
        "unet.upsample": ["none"] * len(ways)
        if design.kind == "classifier"
        else ["none", *ways[1:]],
        **{f"unet.{name}": [getattr(level, name) for level in design.levels] for name in names},
    }


def keys(design, version):
    columns = ("name", "kind", "channels", "heads", "resize", "skip")
    blocks = {f"blocks.{c}": [row[i] for row in Shapes(design).rows] for i, c in enumerate(columns)}
    blocks["blocks.groups"] = [design.groups] * len(blocks["blocks.name"])
    blocks["unet.output_groups"] = design.groups
    blocks |= {"unet.least_group": 1, "unet.skip_scale": 1.0, "unet.label_first": False}
    blocks["unet.resampling"] = "plain"
    is_classifier = design.kind == "classifier"
    found = {
        "format_version": version,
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
    } | (keys_of_format_1(design) if version == 1 else blocks)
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
        "diffusion.sampler": "",
        **({"upsampler.low_res_size": 1} if design.kind == "upsampler" else {}),
    }


class Shapes(dict):
    def __init__(self, design):
        super().__init__()
        self.design = design
        self.rows = []  # of the blocks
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

    def block(self, name, before, after, heads, skip="none", normalised=True):
        self.rows.append([f"{name}.res", "residual", after, 0, "none", "none"])
        if heads:
            kind = "attention" if normalised else "attention_without_norm"
            self.rows.append([f"{name}.attn", kind, after, heads, "none", "none"])
        self.rows[-2 if heads and skip == "join" else -1][-1] = skip
        self.residual(f"{name}.res", before, after)
        if heads and normalised:
            self.layer(f"{name}.attn.norm", after)
        if heads:
            self.layer(f"{name}.attn.qkv", 3 * after, after)
            self.layer(f"{name}.attn.out", after, after)

    def resample(self, name, level, resize, skip):
        kind = "residual" if level.resampling == "block" else "conv"
        self.rows.append([name, kind, level.channels, 0, resize, skip])
        if level.resampling == "block":
            self.residual(name, level.channels, level.channels)
        else:
            self.layer(name, level.channels, 3, 3, level.channels)

    def descend(self):
        design = self.design
        skips = [design.levels[0].channels]
        self.layer("input", skips[0], 3, 3, design.inputs)
        self.rows.append(["input", "conv", skips[0], 0, "none", "save"])
        for depth, level in enumerate(design.levels):
            for i in range(level.blocks):
                self.block(f"down.{depth}.{i}", skips[-1], level.channels, level.down_heads, "save")
                skips.append(level.channels)
            if depth < len(design.levels) - 1:
                self.resample(f"down.{depth}.resample", level, "down", "save")
                skips.append(level.channels)
        self.block(
            "middle.0", skips[-1], skips[-1], design.middle_heads, "none", design.middle_norm
        )
        self.block("middle.1", skips[-1], skips[-1], 0)
        return skips

    def ascend(self, skips):
        channels = skips[-1]
        for depth, level in reversed(list(enumerate(self.design.levels))):
            for i in range(level.blocks + 1):
                inputs, channels = channels + skips.pop(), level.channels
                self.block(f"up.{depth}.{i}", inputs, channels, level.up_heads, "join")
            if depth:
                self.resample(f"up.{depth}.resample", level, "up", "none")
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


def encoded(value):
    if isinstance(value, list):
        return b"".join(struct.pack("<d", v) if isinstance(v, float) else encoded(v) for v in value)
    if isinstance(value, str):
        return value.encode() + b"\0"
    return struct.pack({int: "<I", float: "<f", bool: "?"}[type(value)], value)


def write(design, path, hollow=False, version=2):
    """A `hollow` file is sparse: its weights are zeros that take no room. It is of format 1."""
    tensors = {}
    for i, (name, shape) in enumerate(Shapes(design).items()):
        kind = gguf.GGMLQuantizationType[design.types[i // 2 % len(design.types)]]
        if len(shape) == 1 or shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
            kind = gguf.GGMLQuantizationType.F32
        data = None if hollow else gguf.quantize(synthesized(name, shape, 0), kind)
        tensors[name] = shape, kind, data
    found = {f"adm.{key}": value for key, value in keys(design, 1 if hollow else version).items()}
    if found["adm.format_version"] > 1:
        of_keys = b"".join(encoded(key) + encoded(found[key]) for key in sorted(found))
        parts = [of_keys, *(tensors[name][2].tobytes() for name in sorted(tensors))]
        found["adm.checksums"] = [*map(zlib.crc32, parts)]

    writer = gguf.GGUFWriter(path, "adm")
    scalars = {int: Value.UINT32, float: Value.FLOAT32, bool: Value.BOOL, str: Value.STRING}
    for key, value in found.items():
        if isinstance(value, list):
            item = (scalars | {float: Value.FLOAT64})[type(value[0])]
            writer.add_key_value(key, value, Value.ARRAY, item)
        else:
            writer.add_key_value(key, value, scalars[type(value)])

    total = 0
    for name, (shape, kind, _) in tensors.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
        total += writer.ggml_pad(size, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    if not hollow:
        for _, _, data in tensors.values():
            writer.write_tensor_data(data)
    writer.close()
    if hollow:
        os.truncate(path, writer.ggml_pad(path.stat().st_size, writer.data_alignment) + total)
    return path
