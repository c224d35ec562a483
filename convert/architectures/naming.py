"""The tensor names of guided-diffusion, diffusers and the original DDPM."""

import itertools
from collections.abc import Mapping

from convert.architectures.source import Naming, Network
from convert.architectures.structure import Pool
from convert.errors import ConvertError

_GUIDED_MEMBERS = {
    "norm1": ("in_layers.0",),
    "conv1": ("in_layers.2",),
    "time": ("emb_layers.1",),
    "norm2": ("out_layers.0",),
    "conv2": ("out_layers.3",),
    "skip": ("skip_connection",),
    "out": ("proj_out",),
}
_GUIDED_UNITS = {
    "time.0": "time_embed.0",
    "time.1": "time_embed.2",
    "label": "label_emb",
    "input": "input_blocks.0.0",
    "middle.0.res": "middle_block.0",
    "middle.0.attn": "middle_block.1",
    "middle.1.res": "middle_block.2",
}
_CLASSIFIER_HEADS: dict[Pool, dict[str, str]] = {
    "adaptive": {"norm": "out.0", "classes": "out.3"},
    "attention": {
        "norm": "out.0",
        "position": "out.2.positional_embedding",
        "qkv": "out.2.qkv_proj",
        "classes": "out.2.c_proj",
    },
    "spatial": {"hidden": "out.0", "classes": "out.2"},
    "spatial_v2": {"hidden": "out.0", "norm": "out.1", "classes": "out.3"},
}


def is_classifier(network: Network) -> bool:
    return network.family == "guided-diffusion" and "output_blocks" not in network.modules


def pool_of(network: Network) -> Pool:
    if network.modules & {"out.2.positional_embedding", "out.2.qkv_proj"}:
        return "attention"
    if network.tensor("out.0.weight").ndim == 1:
        return "adaptive"
    return "spatial_v2" if "out.3" in network.modules else "spatial"


def _resampler(network: Network, module: str, conv: str) -> str:
    return f"{module}.{conv}" if f"{module}.{conv}" in network.modules else module


def _guided_encoder(network: Network, blocks: tuple[int, ...]) -> dict[str, str]:
    units, index = dict(_GUIDED_UNITS), itertools.count(1)
    for depth, count in enumerate(blocks):
        for block in range(count):
            module = f"input_blocks.{next(index)}"
            units[f"down.{depth}.{block}.res"] = f"{module}.0"
            units[f"down.{depth}.{block}.attn"] = f"{module}.1"
        units[f"down.{depth}.resample"] = _resampler(network, f"input_blocks.{next(index)}.0", "op")
    return units


def _guided_unet(network: Network) -> Naming:
    # Only the way up shows where levels end: a resampling block is last in its list of layers.
    levels: list[list[str]] = [[]]
    upsamplers: list[str] = []
    for index in range(network.count("output_blocks")):
        module = f"output_blocks.{index}"
        levels[-1].append(module)
        for last in (f"{module}.1", f"{module}.2"):
            if network.modules & {f"{last}.conv", f"{last}.in_layers"}:
                upsamplers.append(_resampler(network, last, "conv"))
                levels.append([])
    levels.reverse()
    blocks = tuple(len(modules) - 1 for modules in levels)
    units = _guided_encoder(network, blocks) | {"output.norm": "out.0", "output.conv": "out.2"}
    for depth, modules in enumerate(levels):
        for block, module in enumerate(modules):
            units[f"up.{depth}.{block}.res"] = f"{module}.0"
            units[f"up.{depth}.{block}.attn"] = f"{module}.1"
    for depth, module in enumerate(reversed(upsamplers), start=1):
        units[f"up.{depth}.resample"] = module
    return Naming(blocks, units, _GUIDED_MEMBERS)


def _guided_classifiers(network: Network) -> list[Naming]:
    total = network.count("input_blocks")  # levels * (blocks + 1)
    head = {f"output.{k}": module for k, module in _CLASSIFIER_HEADS[pool_of(network)].items()}
    cuts = [(total // n - 1,) * n for n in range(total // 2, 0, -1) if total % n == 0]
    return [Naming(cut, _guided_encoder(network, cut) | head, _GUIDED_MEMBERS) for cut in cuts]


def _by_level(
    blocks: tuple[int, ...], lone: Mapping[str, str], patterns: Mapping[str, str]
) -> dict[str, str]:
    """Fill in patterns, in which `rank` counts the levels from the coarsest."""
    units = dict(lone)
    for depth, count in enumerate(blocks):
        for block, (ours, theirs) in itertools.product(range(count + 1), patterns.items()):
            place = {"depth": depth, "rank": len(blocks) - 1 - depth, "block": block}
            units[ours.format(**place)] = theirs.format(**place)
    return units


def _diffusers(network: Network) -> Naming:
    levels = range(network.count("down_blocks"))
    blocks = tuple(network.count(f"down_blocks.{depth}.resnets") for depth in levels)
    lone = {
        "time.0": "time_embedding.linear_1",
        "time.1": "time_embedding.linear_2",
        "label": "class_embedding",
        "input": "conv_in",
        "middle.0.res": "mid_block.resnets.0",
        "middle.0.attn": "mid_block.attentions.0",
        "middle.1.res": "mid_block.resnets.1",
        "output.norm": "conv_norm_out",
        "output.conv": "conv_out",
    }
    patterns = {
        "down.{depth}.{block}.res": "down_blocks.{depth}.resnets.{block}",
        "down.{depth}.{block}.attn": "down_blocks.{depth}.attentions.{block}",
        "down.{depth}.resample": "down_blocks.{depth}.downsamplers.0",
        "up.{depth}.{block}.res": "up_blocks.{rank}.resnets.{block}",
        "up.{depth}.{block}.attn": "up_blocks.{rank}.attentions.{block}",
        "up.{depth}.resample": "up_blocks.{rank}.upsamplers.0",
    }
    units = _by_level(blocks, lone, patterns)
    units |= {k: _resampler(network, v, "conv") for k, v in units.items() if k.endswith("resample")}
    old = any(module.endswith(".query") for module in network.modules)
    members = {
        "time": ("time_emb_proj",),
        "skip": ("conv_shortcut",),
        "norm": ("group_norm",),
        "qkv": ("query", "key", "value") if old else ("to_q", "to_k", "to_v"),
        "out": ("proj_attn",) if old else ("to_out.0",),
    }
    return Naming(blocks, units, members)


def _ddpm(network: Network) -> Naming:
    blocks = tuple(network.count(f"down.{depth}.block") for depth in range(network.count("down")))
    lone = {
        "time.0": "temb.dense.0",
        "time.1": "temb.dense.1",
        "input": "conv_in",
        "middle.0.res": "mid.block_1",
        "middle.0.attn": "mid.attn_1",
        "middle.1.res": "mid.block_2",
        "output.norm": "norm_out",
        "output.conv": "conv_out",
    }
    patterns = {
        "down.{depth}.{block}.res": "down.{depth}.block.{block}",
        "down.{depth}.{block}.attn": "down.{depth}.attn.{block}",
        "down.{depth}.resample": "down.{depth}.downsample.conv",
        "up.{depth}.{block}.res": "up.{depth}.block.{block}",
        "up.{depth}.{block}.attn": "up.{depth}.attn.{block}",
        "up.{depth}.resample": "up.{depth}.upsample.conv",
    }
    members = {
        "time": ("temb_proj",),
        "skip": ("nin_shortcut",),
        "qkv": ("q", "k", "v"),
        "out": ("proj_out",),
    }
    return Naming(blocks, _by_level(blocks, lone, patterns), members)


def namings(network: Network) -> list[Naming]:
    """One, except for a classifier, whose blocks can be cut into levels in several ways."""
    if is_classifier(network):
        found = _guided_classifiers(network)
    else:
        family = {"guided-diffusion": _guided_unet, "diffusers": _diffusers, "DDPM": _ddpm}
        found = [family[network.family](network)]
    if not found or min(found[0].blocks, default=0) < 1:
        raise ConvertError(
            "blocks are missing from the network; convert a checkpoint that is whole"
        )
    return found
