"""The four ways in which guided-diffusion's classifier ends, in place of a UNet's way up."""

from collections.abc import Mapping
from functools import reduce

from convert.networks.program import Value
from convert.networks.unet import UNet


def classify(u: UNet, x: Value, pool: str, modules: Mapping[str, str]) -> Value:
    """`modules` says where each of the pool's layers is."""
    program = u.program
    if pool.startswith("spatial"):
        means = reduce(program.concat, (program.apply("mean", h) for h in (*u.skips, x)))
        x = program.conv(means, "output.hidden", modules["hidden"])
    x = program.apply("relu", x) if pool == "spatial" else u.norm(x, "output.norm", modules["norm"])
    if pool == "adaptive":
        x = program.apply("mean", x)
    if pool == "attention":
        x = program.tokens(x, "output.position", modules["position"])
        u.structure.tokens = program.tensors["output.position.weight"].shape[0]
        x = program.apply("first_token", u.attend(x, "output", modules["qkv"]))
    x = program.conv(x, "output.classes", modules["classes"])
    u.structure.pool, u.structure.out_channels = pool, x.channels
    return x
