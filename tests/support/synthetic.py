"""GGUF files made straight from docs/gguf-format.md, with values that no checkpoint would have."""

import math
import os
import struct
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import gguf
import numpy as np

from tests.support.cases import synthesized

Value = gguf.GGUFValueType
TYPES = ("F32", "F16", "BF16", "Q8_0", "Q5_0", "Q4_0")
LINEAR, SAME_SIZE = (1, 1, 0), (3, 1, 1)  # a convolution's size, stride and padding


class Call(NamedTuple):
    operation: str
    operands: tuple[int, ...] = ()
    numbers: tuple[float, ...] = ()
    layer: str = ""


@dataclass
class Network:
    kind: str = "unet"
    height: int = 2
    width: int = 2
    image_channels: int = 3
    variance: str = "fixed_small"
    types: tuple[str, ...] = ("F32",)  # taken in turn
    calls: list[Call] = field(default_factory=list)
    frequencies: list[float] = field(default_factory=list)
    name: str = ""  # of an encoder or a decoder
    coders: list["Network"] = field(default_factory=list)
    codes: int = 0
    channels: dict[int, int] = field(default_factory=dict, repr=False)  # by the call's number
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict, repr=False)

    def add(self, operation, channels, operands=(), numbers=(), weight=None):
        """Gives the call's number. `weight` is a shape."""
        number = len(self.calls) + 1
        layer = f"{self.name}.{operation}.{number}".lstrip(".") if weight else ""
        self.calls.append(Call(operation, tuple(operands), tuple(numbers), layer))
        self.channels[number] = channels
        if weight:
            self.shapes[f"{layer}.weight"] = weight
        if operation in ("conv", "norm"):
            self.shapes[f"{layer}.bias"] = (channels,)
        return number

    def image(self):
        own = self.image_channels
        channels = {"upsampler": 2 * own, "inpainter": 2 * own + 1}.get(self.kind, own)
        return self.add("image", channels, numbers=[channels])

    def time(self, channels):
        self.frequencies = [0.7**i for i in range(channels // 2)]
        return self.add("time", channels, numbers=[channels])

    def conv(self, x, outputs, geometry=SAME_SIZE, addend=0, scale=1):
        taps = geometry[:1] * 2 if geometry != LINEAR else ()
        weight = (outputs, *taps, self.channels[x])
        return self.add("conv", outputs, [x, addend], [outputs, *geometry, scale], weight)

    def norm(self, x, groups, silu=True, modulation=0, epsilon=1):
        """With a smaller epsilon, the norm of a tiny group would magnify rounding."""
        channels = self.channels[x]
        return self.add("norm", channels, [x, modulation], [groups, epsilon, silu], (channels,))

    def program(self):
        def column(name, length):
            rows = (getattr(call, name) for call in self.calls)
            return [item for row in rows for item in (*row, *[0] * (length - len(row)))]

        name = self.name or ("classifier" if self.kind == "classifier" else "denoiser")
        return {
            f"{name}.operations": [call.operation for call in self.calls],
            f"{name}.layers": [call.layer for call in self.calls],
            f"{name}.operands": column("operands", 2),
            f"{name}.numbers": [*map(float, column("numbers", 5))],
        } | ({f"{name}.frequencies": self.frequencies} if self.frequencies else {})

    def keys(self):
        found = {
            "format_version": 3,
            "kind": self.kind,
            "image.height": self.height,
            "image.width": self.width,
            "image.channels": self.image_channels,
            "image.range": [-1.0, 1.0],
            "image.rounds": False,
        }
        for network in (self, *self.coders):
            found |= network.program()
        if self.coders:
            found["decoder.codes"] = self.codes
        if self.kind == "upsampler":
            found["upsampler.low_res_size"] = 1
        if self.kind != "classifier":
            found |= {
                "diffusion.betas": [0.1, 0.2, 0.3, 0.4],
                "diffusion.prediction": "epsilon",
                "diffusion.variance": self.variance,
                "diffusion.timestep_scale": 1.0,
                "diffusion.clip_denoised": True,
                "diffusion.sampler": "",
            }
        return {f"adm.{key}": value for key, value in found.items()}

    def tensors(self):
        """The name, the shape and the type of each."""
        shapes = {k: v for network in (self, *self.coders) for k, v in network.shapes.items()}
        shapes |= {"decoder.codes": (self.codes * self.image_channels,)} if self.codes else {}
        for i, (name, shape) in enumerate(sorted(shapes.items())):
            kind = gguf.GGMLQuantizationType[self.types[i // 2 % len(self.types)]]
            fits = len(shape) > 1 and shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
            yield name, shape, kind if fits else gguf.GGMLQuantizationType.F32


class Level(NamedTuple):
    channels: int = 32


def Design(levels=(Level(),), groups=32, **settings):  # noqa: B008, N802
    """A plain denoiser, with four skip connections at each level."""
    network = Network(**settings)
    time, x, skips = network.time(4), network.image(), []
    for depth, (channels,) in enumerate(levels):
        x = network.add("downsample", network.channels[x], [x]) if depth else x
        x = network.conv(x, channels, addend=network.conv(time, channels, LINEAR))
        for _ in range(4):
            skips.append(x)
            x = network.conv(network.norm(x, groups), channels)
    for depth, (channels,) in reversed(list(enumerate(levels))):
        for _ in range(4):
            x = network.conv(network.norm(x, groups), channels, addend=skips.pop())
        x = network.add("upsample", channels, [x]) if depth else x
    network.conv(x, network.image_channels)
    return network


def Coder(name, width=32, levels=1, inputs=3, outputs=3):  # noqa: N802
    """An encoder or a decoder, with one head of attention at the latent's size."""
    network = Network(name=name, image_channels=inputs)
    x = network.conv(network.conv(network.image(), inputs, LINEAR), 32)
    for _ in range(levels * (name == "encoder")):
        x = network.conv(network.norm(x, 8), 32, (3, 2, 0))
    x = network.add("attention", width, [network.conv(x, 3 * width, LINEAR)], [1])
    x = network.conv(x, 32, LINEAR)
    for _ in range(levels * (name == "decoder")):
        x = network.conv(network.add("upsample", 32, [x]), 32)
    network.conv(network.conv(network.norm(x, 8), outputs), outputs, LINEAR)
    return network


def stored(name, shape, kind):
    return gguf.quantize(synthesized(name, shape, 0), kind)


def encoded(value):
    if isinstance(value, list):
        return b"".join(struct.pack("<d", v) if isinstance(v, float) else encoded(v) for v in value)
    if isinstance(value, str):
        return value.encode() + b"\0"
    return struct.pack({int: "<I", float: "<f", bool: "?"}[type(value)], value)


def write(network, path, hollow=False, contents=stored):
    """A `hollow` file is sparse: its weights are zeros that take no room. Those too large to load
    have no true checksum."""
    writer, keys = gguf.GGUFWriter(path, "adm"), network.keys()
    header = [encoded(key) + encoded(keys[key]) for key in sorted(keys)]
    data, total = [], 0
    for name, shape, kind in network.tensors():
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
        header.append(encoded([name, kind.name.lower(), *[*shape[::-1], 1, 1, 1][:4]]))
        data.append(bytes(min(size, 1 << 24)) if hollow else contents(name, shape, kind).tobytes())
        total += writer.ggml_pad(size, writer.data_alignment)
    keys["adm.checksums"] = [*map(zlib.crc32, [b"".join(header), *data])]

    scalars = {int: Value.UINT32, float: Value.FLOAT32, bool: Value.BOOL, str: Value.STRING}
    for key, value in keys.items():
        if isinstance(value, list):
            item = (scalars | {float: Value.FLOAT64})[type(value[0])]
            writer.add_key_value(key, value, Value.ARRAY, item)
        else:
            writer.add_key_value(key, value, scalars[type(value)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        for part in [b""] if hollow else [b"", *data]:
            file.write(part)
            file.write(bytes(-file.tell() % writer.data_alignment))
    if hollow:
        os.truncate(path, path.stat().st_size + total)
    return path
