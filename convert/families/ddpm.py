"""The original DDPM, as ported to PyTorch for DDIM, SDEdit and DDRM."""

from dataclasses import replace
from functools import partial

from convert.families.family import Family
from convert.networks.program import Value
from convert.networks.reading import Reading, readings
from convert.networks.state_dict import StateDict
from convert.networks.unet import UNet
from convert.settings.files.flag_files import read_flag_files
from convert.settings.given import Given, Recognised
from convert.settings.published import M32, M256, Published
from convert.settings.resolver import CodeBase, resolve
from convert.settings.table import DDPM

_MEMBERS = {
    "time": ("temb_proj",),
    "skip": ("nin_shortcut",),
    "qkv": ("q", "k", "v"),
    "out": ("proj_out",),
}


def _forward(u: UNet) -> Value:
    u.embed("temb.dense.0", "temb.dense.1")
    h = u.enter("conv_in")
    for level in (levels := u.network.children("down")):
        for i, block in enumerate(u.network.children(f"{level}.block")):
            h = u.down(h, block, f"{level}.attn.{i}")
        if level != levels[-1]:
            h = u.descend(h, f"{level}.downsample.conv")
    h = u.middle(h, "mid.block_1", "mid.attn_1", "mid.block_2")
    for level in reversed(u.network.children("up")):
        for i, block in enumerate(u.network.children(f"{level}.block")):
            h = u.up(h, block, f"{level}.attn.{i}")
        if level != "up.0":
            h = u.ascend(h, f"{level}.upsample.conv")
    return u.leave(h, "norm_out", "conv_out")


def _read(network: StateDict) -> list[Reading]:
    return readings(network, _MEMBERS, _forward)


_plain = partial(Published, learn_sigma=False, use_scale_shift_norm=False, resblock_updown=False)
_LSUN_AND_CELEBA_HQ = "ddpm_lsun model-2388000 model-1761000 model-4432000 celeba_hq"
_PUBLISHED = (
    _plain("ddpm_cifar10 model-790000", 32, 128, 2, M32, (16,), sigma_small=False),
    _plain(_LSUN_AND_CELEBA_HQ, 256, 128, 2, M256, (16,), sigma_small=True),
    _plain("ddim_celeba", 64, 128, 2, (1, 2, 2, 2, 4), (16,), sigma_small=False),
)
_DEFAULTS = {
    "num_heads": 1,
    "use_new_attention_order": True,
    "flip_sin_to_cos": False,
    "freq_shift": 1,
    "norm_eps": 1e-6,
    "downsample_padding": 0,
}


def _recognise(network: StateDict, given: Given) -> Recognised:
    (reading,), flags = _read(network), read_flag_files(given.configs, given.flags)
    found = resolve(CodeBase(DDPM, _DEFAULTS, _PUBLISHED), reading, given, flags)
    return replace(found, configs=given.configs)


_MARKERS = ("temb.dense.0.weight", "down.0.block.0.temb_proj.weight")
FAMILY = Family(DDPM, _MARKERS, _read, _recognise, _PUBLISHED)
