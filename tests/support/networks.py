"""Checkpoints made from the reference cases, and what comes of converting them."""

from hashlib import sha256

import gguf

import convert
from convert.containers.descriptor import TensorDescriptor
from convert.families.selection import select_network
from tests.support import cases, torch_files

CASE = "updown_class_cond"
FLAGS = cases.case(CASE)["flags"]


def convert_object(folder, value, flags=FLAGS, **options):
    source = torch_files.save(value, folder / "model.pt")
    return convert.to_gguf(source, folder / "out.gguf", flags=flags, measure=False, **options)


def network_of(shapes):
    """Recognition reads no data, so shapes are enough."""
    described = {
        name: TensorDescriptor(name, "float32", tuple(s), (0,) * len(s))
        for name, s in shapes.items()
    }
    return select_network(described)


def metadata(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def heads_in(keys):
    """Of each attention in a file's program, in the order of running."""
    name = "adm.classifier" if keys["adm.kind"] == "classifier" else "adm.denoiser"
    calls = zip(keys[f"{name}.operations"], keys[f"{name}.numbers"][::5], strict=True)
    return [heads for operation, heads in calls if operation == "attention"]


def model_in(path):
    """All of a file but what it says of its origin."""
    keys = {name: value for name, value in metadata(path).items() if name.startswith("adm.")}
    return keys, tensors_in(path)


def tensors_in(path):
    tensors = gguf.GGUFReader(path).tensors
    return [(t.name, t.tensor_type, t.shape.tolist(), sha256(t.data).digest()) for t in tensors]


def guided_shapes(
    width, blocks, mult, attention, *, inputs=3, classes=0, updown=True, scale_shift=True
):
    """The state dict of a UNetModel with a learned variance. `attention` holds factors."""
    shapes = {}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def residual(name, before, after):
        layer(f"{name}.in_layers.0", before)
        layer(f"{name}.in_layers.2", after, before, 3, 3)
        layer(f"{name}.emb_layers.1", after * (1 + scale_shift), 4 * width)
        layer(f"{name}.out_layers.0", after)
        layer(f"{name}.out_layers.3", after, after, 3, 3)
        if before != after:
            layer(f"{name}.skip_connection", after, before, 1, 1)

    def block(name, before, after, attends):
        residual(f"{name}.0", before, after)
        if attends:
            layer(f"{name}.1.norm", after)
            layer(f"{name}.1.qkv", 3 * after, after, 1)
            layer(f"{name}.1.proj_out", after, after, 1)

    def resample(name, conv, channels):
        if updown:
            residual(name, channels, channels)
        else:
            layer(f"{name}.{conv}", channels, channels, 3, 3)

    widths = [int(m * width) for m in mult]
    layer("time_embed.0", 4 * width, width)
    layer("time_embed.2", 4 * width, 4 * width)
    if classes:
        shapes["label_emb.weight"] = (classes, 4 * width)
    layer("input_blocks.0.0", widths[0], inputs, 3, 3)
    skips = widths[:1]
    for depth, channels in enumerate(widths):
        for _ in range(blocks):
            block(f"input_blocks.{len(skips)}", skips[-1], channels, 2**depth in attention)
            skips.append(channels)
        if depth < len(widths) - 1:
            resample(f"input_blocks.{len(skips)}.0", "op", channels)
            skips.append(channels)
    block("middle_block", before := widths[-1], before, True)
    residual("middle_block.2", before, before)
    total = len(skips)
    for depth, channels in reversed(list(enumerate(widths))):
        for _ in range(blocks + 1):
            name = f"output_blocks.{total - len(skips)}"
            block(name, before + skips.pop(), before := channels, 2**depth in attention)
        if depth:
            resample(f"{name}.{1 + (2**depth in attention)}", "conv", channels)
    layer("out.0", widths[0])
    layer("out.2", 6, widths[0], 3, 3)
    return shapes
