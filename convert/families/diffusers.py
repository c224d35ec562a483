"""diffusers' UNet2DModel, whose two configuration files, or flags, settle what its shapes hide."""

from dataclasses import replace
from typing import Any

from convert.families.diffusers_latent import attention_names, read_latent
from convert.families.diffusers_settings import Configuration
from convert.families.family import Family
from convert.networks.program import Value
from convert.networks.reading import Reading, readings
from convert.networks.state_dict import StateDict
from convert.networks.structure import Structure
from convert.networks.unet import UNet
from convert.plumbing.errors import ConvertError
from convert.settings.files.diffusers_folder import find_latent_pipeline
from convert.settings.files.diffusers_options import Options
from convert.settings.given import Given, Recognised
from convert.settings.resolver import CodeBase, resolve
from convert.settings.table import DIFFUSERS

_DEFAULTS = {"num_heads": 1, "use_new_attention_order": True, "sigma_small": True}


def _forward(u: UNet) -> Value:
    u.embed("time_embedding.linear_1", "time_embedding.linear_2", "class_embedding")
    h = u.enter("conv_in")
    for level in (levels := u.network.children("down_blocks")):
        for i, block in enumerate(u.network.children(f"{level}.resnets")):
            h = u.down(h, block, f"{level}.attentions.{i}")
        if level != levels[-1]:
            h = u.descend(h, f"{level}.downsamplers.0", "conv")
    first, second = "mid_block.resnets.0", "mid_block.resnets.1"
    h = u.middle(h, first, "mid_block.attentions.0", second, may_lack=True)
    for level in (levels := u.network.children("up_blocks")):
        for i, block in enumerate(u.network.children(f"{level}.resnets")):
            h = u.up(h, block, f"{level}.attentions.{i}")
        if level != levels[-1]:
            h = u.ascend(h, f"{level}.upsamplers.0", "conv")
    return u.leave(h, "conv_norm_out", "conv_out")


def _read(network: StateDict) -> list[Reading]:
    norm, *qkv, out = attention_names(network)
    members = {
        "time": ("time_emb_proj",),
        "skip": ("conv_shortcut",),
        "norm": (norm,),
        "qkv": tuple(qkv),
        "out": (out,),
    }
    return readings(network, members, _forward)


def _shown_by_shapes(structure: Structure) -> dict[str, Any]:
    levels = structure.levels

    def block(way: str, attends: bool, resampling: str) -> str:
        plain = f"Resnet{way}sampleBlock2D" if resampling == "block" else f"{way}Block2D"
        return f"Attn{way}Block2D" if attends else plain

    resnet_down = any(level.down_attention and level.downsample == "block" for level in levels)
    resnet_up = any(level.up_attention and level.upsample == "block" for level in levels)
    return {
        "in_channels": structure.in_channels,
        "out_channels": structure.out_channels,
        "block_out_channels": [level.channels for level in levels],
        "layers_per_block": levels[0].blocks,
        "down_block_types": [block("Down", v.down_attention, v.downsample) for v in levels],
        "up_block_types": [block("Up", v.up_attention, v.upsample) for v in reversed(levels)],
        "downsample_type": "resnet" if resnet_down else "conv",
        "upsample_type": "resnet" if resnet_up else "conv",
        "resnet_time_scale_shift": "scale_shift" if structure.scale_shift else "default",
        "add_attention": structure.middle_attention,
        "num_class_embeds": structure.class_count or None,
        "time_embedding_dim": structure.embedding_channels,
    }


def _take_shapes(unet: Options, structure: Structure) -> None:
    def essence(name: str, value: Any) -> Any:
        """Without what is moot where a level does not resample."""
        if name.endswith("block_types"):
            return [block.startswith("Attn") for block in value]
        return None if name.endswith("sample_type") else value

    shown = _shown_by_shapes(structure)
    unet.defaults |= shown
    wrong = [name for name in shown if essence(name, unet[name]) != essence(name, shown[name])]
    # With scale_shift, the middle attention has a norm only if this option asks for one.
    if structure.scale_shift and structure.middle_attention_norm:
        unet.defaults["attn_norm_num_groups"] = unet["norm_num_groups"]
    elif structure.middle_attention and not structure.middle_attention_norm:
        wrong += ["attn_norm_num_groups"] * bool(
            unet["attn_norm_num_groups"] or not structure.scale_shift
        )
    for name in wrong:
        reason = "which the weights contradict; use the config.json saved with them"
        raise unet.refusal(name, unet[name], reason)


def _recognise(network: StateDict, given: Given) -> Recognised:
    if given.like:
        raise ConvertError("these are diffusers weights, which --like knows none of; leave it out")
    # First, since an option that we cannot honour says more than the odd tensors that come with it.
    configuration = Configuration(given)
    (reading,) = _read(network)
    structure = reading.structure
    pipeline = find_latent_pipeline(given.checkpoint)
    latent, files = read_latent(pipeline) if pipeline else (None, [])
    _take_shapes(configuration.unet, structure)
    flags = configuration.flags(structure, latent.flags(structure, given) if latent else {})
    given = replace(given, vouched=configuration.vouched())
    found = resolve(CodeBase(DIFFUSERS, _DEFAULTS), reading, given, flags)
    found = configuration.in_own_words(found)
    return latent.around(replace(found, configs=[*found.configs, *files])) if latent else found


FAMILY = Family(
    DIFFUSERS,
    ("time_embedding.linear_1.weight", "down_blocks.0.resnets.0.time_emb_proj.weight"),
    _read,
    _recognise,
)
