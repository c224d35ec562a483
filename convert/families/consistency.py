"""OpenAI's consistency_models: guided-diffusion's network, trained on any noise level."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from convert.containers.descriptor import TensorDescriptor
from convert.families import guided_diffusion
from convert.networks.diffusion import Diffusion, NoiseRange
from convert.networks.unet import Conventions
from convert.settings.from_flags import WITHOUT_STEPS, Dialect, Values
from convert.settings.published import M64, M256, Published


def is_its_network(tensors: Mapping[str, TensorDescriptor]) -> bool:
    """The names are guided-diffusion's, whose attention has 1-D convolutions."""
    qkv = tensors.get("middle_block.1.qkv.weight")
    return qkv is not None and qkv.ndim == 4


def diffusion(training_mode: str, noise: NoiseRange) -> Diffusion:
    """Its network sees 1000 times EDM's time, and its samplers clip."""
    prediction = "edm" if training_mode == "edm" else "consistency"
    return Diffusion(prediction, noise=noise, timestep_scale=250)


def _diffusion(values: Values, _learned: bool) -> Diffusion:
    given = {name: values[name] for name in ("sigma_min", "sigma_max", "second_sigma")}
    return diffusion(values["training_mode"], NoiseRange(**{k: v for k, v in given.items() if v}))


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


_DIALECT = Dialect(
    "consistency_models",
    guided_diffusion.DIALECT.read,
    conventions=lambda _: Conventions(),
    diffusion=_diffusion,
    published=_PUBLISHED,
    # It takes a flag for the order of attention, and pays it no heed.
    fixed={**WITHOUT_STEPS, "use_new_attention_order": True},
    foreign=("noise_schedule", "diffusion_steps", "prediction", "beta_start", "beta_end"),
)
FAMILY = replace(
    guided_diffusion.FAMILY,
    name="consistency_models",
    recognise=_DIALECT.recognise,
    published=_PUBLISHED,
)
