"""OpenAI's consistency_models: guided-diffusion's network, trained on any noise level."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from convert.families import guided_diffusion
from convert.families.family import Family
from convert.networks.diffusion import NoiseRange
from convert.networks.state_dict import StateDict
from convert.settings.published import M64, M256, Published
from convert.settings.resolver import CodeBase
from convert.settings.table import CONSISTENCY
from convert.settings.visible_flags import would_build


def _claims(network: StateDict) -> bool:
    """The names are guided-diffusion's, whose attention has 1-D convolutions."""
    qkv = network.tensors.get("middle_block.1.qkv.weight")
    return qkv is not None and qkv.ndim == 4


_IMAGENET = Published("", 64, 192, 3, M64, (32, 16, 8), learn_sigma=False, class_cond=True)
_LSUN = Published("", 256, 256, 2, M256, (32, 16, 8), learn_sigma=False, use_scale_shift_norm=False)
_CD, _CT = "consistency_distillation", "consistency_training"
_PUBLISHED = tuple(
    replace(
        shapes,
        files=files,
        num_head_channels=64,
        training_mode=mode,
        second_sigma=NoiseRange().level(*second) if second else None,
    )
    # The second of two passes is at this index, in a grid of so many levels.
    for shapes, files, mode, second in (
        (_IMAGENET, "cd_imagenet64_l2 cd_imagenet64_lpips", _CD, (22, 40)),
        (_IMAGENET, "ct_imagenet64", _CT, (106, 201)),
        (_IMAGENET, "edm_imagenet64_ema", "edm", None),
        (_LSUN, "cd_bedroom256_lpips cd_cat256_lpips", _CD, (17, 40)),
        (_LSUN, "cd_bedroom256_l2 cd_cat256_l2", _CD, (18, 40)),
        (_LSUN, "ct_bedroom256", _CT, (67, 151)),
        (_LSUN, "ct_cat256", _CT, (62, 151)),
        (_LSUN, "edm_bedroom256_ema edm_cat256_ema", "edm", None),
    )
)


def published_in_diffusers(weights: Path) -> Published | None:
    """By the name of the folder, as in openai/diffusers-cd_imagenet64_l2."""
    names = re.findall(r"diffusers-(c[dt]_\w+)", weights.absolute().as_posix())
    return next((m for m in _PUBLISHED for name in names[-1:] if m.is_called(name)), None)


# It takes a flag for the order of attention, and pays it no heed.
_DEFAULTS = {"use_new_attention_order": True}
_CODE = CodeBase(CONSISTENCY, _DEFAULTS, _PUBLISHED, would_build, rounds=False)
_recognise = partial(guided_diffusion.recognise_as, _CODE)
FAMILY = Family(CONSISTENCY, (), guided_diffusion.FAMILY.read, _recognise, _PUBLISHED, _claims)
