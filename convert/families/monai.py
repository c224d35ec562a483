"""MONAI's DiffusionModelUNet in two dimensions, under its names or monai-generative's."""

from dataclasses import replace

import numpy as np

from convert.containers.descriptor import Array
from convert.families.family import Family
from convert.networks.program import Value
from convert.networks.reading import Reading, readings
from convert.networks.state_dict import StateDict
from convert.networks.unet import UNet
from convert.plumbing.errors import ConvertError
from convert.settings.files.monai_bundle import bundle_flags
from convert.settings.given import Given, Recognised
from convert.settings.resolver import CodeBase, resolve
from convert.settings.table import MONAI

_OWN_NAMES = ("conv_in.conv.weight", "down_blocks.0.resnets.0.conv1.conv.weight")
_MEMBERS = {
    "conv1": ("conv1.conv",),
    "time": ("time_emb_proj",),
    "conv2": ("conv2.conv",),
    "skip": ("skip_connection.conv",),
}
_CODE = CodeBase(MONAI, {"use_new_attention_order": True, "norm_eps": 1e-6, "sigma_small": True})
_RANGE = "black is taken as -1 and white as 1; MONAI's tutorials need --data_range 0,1"


def _claims(network: StateDict) -> bool:
    """It is found by a name that it shares with diffusers. A variant of it is refused by name."""
    if not any(name in network for name in _OWN_NAMES):
        return False
    first, variant = network.tensors.get(_OWN_NAMES[0]), ""
    if first is not None and first.ndim in (3, 5):
        variant = f"in {first.ndim - 2}-D, and only 2-D is supported"
    elif any(".transformer_blocks." in name for name in network.tensors):
        variant = "with cross-attention (with_conditioning=True), which is not supported"
    if variant:
        raise ConvertError(f"this is MONAI's DiffusionModelUNet {variant}; only --raw converts it")
    return True


def _forward(u: UNet) -> Value:
    u.embed("time_embed.0", "time_embed.2", "class_embedding")
    h = u.enter("conv_in.conv")
    for level in (levels := u.network.children("down_blocks")):
        for i, block in enumerate(u.network.children(f"{level}.resnets")):
            h = u.down(h, block, f"{level}.attentions.{i}")
        if level != levels[-1]:
            h = u.descend(h, f"{level}.downsampler", "op.conv")
    h = u.middle(h, "middle_block.resnet_1", "middle_block.attention", "middle_block.resnet_2")
    for level in (levels := u.network.children("up_blocks")):
        for i, block in enumerate(u.network.children(f"{level}.resnets")):
            h = u.up(h, block, f"{level}.attentions.{i}")
        if level != levels[-1]:
            is_old = f"{level}.upsampler.conv" in u.network
            h = u.ascend(h, f"{level}.upsampler", "conv.conv" if is_old else "postconv.conv")
    return u.leave(h, "out.0", "out.2.conv")


def _with_identities(network: StateDict, first: str, out: str) -> StateDict:
    """As the last layer of each attention, which is known by its `first`."""
    constants: dict[str, Array] = {}
    for name in network.tensors:
        if name.endswith(f".{first}.weight"):
            block, width = name.removesuffix(f"{first}.weight"), network.length(name, 1)
            if network.length(name, 0) >= width:  # or else the walk refuses it
                constants[f"{block}{out}.weight"] = np.eye(width, dtype=np.float32)
                constants[f"{block}{out}.bias"] = np.zeros(width)
    return network.with_constants(constants)


def _read(network: StateDict) -> list[Reading]:
    def has(layer: str) -> bool:
        return any(module.endswith(f".{layer}") for module in network.modules)

    separate = ("to_q", "to_k", "to_v")
    if has("attn"):
        qkv = ("attn.qkv",) if has("attn.qkv") else tuple(f"attn.{name}" for name in separate)
        out = "attn.out_proj"
    else:
        qkv, out = separate, "proj_attn"
    # include_fc=False leaves that layer out. monai-generative stores it, and never applies it.
    if not has("attn.out_proj"):
        network = _with_identities(network, qkv[0], out)
    return readings(network, _MEMBERS | {"qkv": qkv, "out": (out,)}, _forward)


def _recognise(network: StateDict, given: Given) -> Recognised:
    (reading,) = _read(network)
    found = resolve(_CODE, reading, given, bundle_flags(given, reading.structure))
    notes = [*found.notes, *[_RANGE] * ("data_range" not in found.settings)]
    return replace(found, state=network, notes=notes, configs=given.configs)


FAMILY = Family(MONAI, (), _read, _recognise, claims=_claims)
