"""Formats 1 and 2 described blocks, and not programs. Their tensors are already as ours are."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from typing import Any

from convert.containers.gguf_files import StoredTensor
from convert.networks.diffusion import Diffusion, NoiseRange
from convert.networks.model import Model
from convert.networks.pools import classify
from convert.networks.program import Value
from convert.networks.reading import readings
from convert.networks.state_dict import StateDict
from convert.networks.unet import Conventions, UNet

_POOL = {name: f"output.{name}" for name in ("hidden", "norm", "qkv", "classes")}
_POOL["position"] = "output.position.weight"


def _forward(pool: str | None, u: UNet) -> Value:
    def numbered(module: str) -> list[str]:
        return list(takewhile(u.network.__contains__, (f"{module}.{i}" for i in count())))

    def attention(block: str) -> str | None:
        return f"{block}.attn" if f"{block}.attn" in u.network else None

    u.embed("time.0", "time.1", "label")
    h = u.enter("input")
    for level in (levels := numbered("down")):
        for block in numbered(level):
            h = u.down(h, f"{block}.res", attention(block))
        if level != levels[-1]:
            h = u.descend(h, f"{level}.resample", pyramid=f"{level}.pyramid")
    h = u.middle(h, "middle.0.res", "middle.0.attn", "middle.1.res", may_lack=True)
    if pool:
        return classify(u, h, pool, _POOL)
    for level in reversed(numbered("up")):
        for block in numbered(level):
            h = u.up(h, f"{block}.res", attention(block))
        if level != "up.0":
            h = u.ascend(h, f"{level}.resample")
    return u.leave(h, "output.norm", "output.conv")


def _part(keys: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    start = f"adm.{prefix}."
    return {k.removeprefix(start): v for k, v in keys.items() if k.startswith(start)}


def _conventions(keys: Mapping[str, Any], attentions: Sequence[str]) -> Conventions:
    unet, blocks = _part(keys, "unet"), _part(keys, "blocks")

    def heads(name: str) -> Any:
        if name == "output":
            return keys["adm.classifier.pool_heads"]
        if blocks:
            return blocks["heads"][blocks["name"].index(name)]
        way, depth, *_ = name.split(".")
        return unet["middle_heads"] if way == "middle" else unet[f"{way}_heads"][int(depth)]

    groups = dict(zip(blocks.get("name", ()), blocks.get("groups", ()), strict=True))
    shared = ("frequency_shift", "norm_epsilon", "downsample_padding", "skip_scale")
    return Conventions(
        heads={name: heads(name) for name in attentions},
        frequencies=tuple(unet.get("frequencies", ())),
        groups=groups.get("down.0.0.res", 32),
        middle_attention_groups=groups.get("middle.0.attn"),
        **{name: unet[name] for name in (*shared, "label_first", "least_group") if name in unet},
    )


def model_of(keys: Mapping[str, Any], tensors: Sequence[StoredTensor]) -> Model:
    """The walk checks every tensor's name and shape, which these formats' checksums leave out."""
    views = {tensor.name: tensor.as_floats() for tensor in tensors}
    for name, view in views.items():  # back into PyTorch's layout
        if view.ndim == 4 or name == _POOL["position"]:
            views[name] = view.transpose(0, 3, 1, 2) if view.ndim == 4 else view.transpose()
    forward = partial(_forward, keys.get("adm.classifier.pool"))
    (reading,) = readings(StateDict("", views), {}, forward)
    diffusion = _part(keys, "diffusion")
    noise = {name: diffusion.pop(name) for name in vars(NoiseRange()) if name in diffusion}
    return Model(
        kind=keys["adm.kind"],
        unet=reading.built(_conventions(keys, list(reading.structure.attentions))),
        height=keys["adm.image.height"],
        width=keys["adm.image.width"],
        diffusion=Diffusion(noise=NoiseRange(**noise), **diffusion) if diffusion else None,
        condition_channels=reading.structure.in_channels // 2 * (keys["adm.kind"] == "upsampler"),
        low_res_size=keys.get("adm.upsampler.low_res_size", 0),
    )
