"""A checkpoint in guided-diffusion's or diffusers' own code.

The converter finds the weights and reads the flags. What the flags mean is left to that code, so a
record is independent of the conversion. PyTorch and both packages are imported only when used.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from convert import Recognised
from runtime_bridge.files.references import noise_levels

_OLD_ATTENTION_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


@dataclass(frozen=True)
class TorchNetwork:
    module: Any
    call: Callable[..., Any]  # of x, t, and perhaps y and low_res
    # Of a submodule: its heads and its bias as [q, k, v][head][channel], if it is an attention.
    attention_of: Callable[[Any], tuple[int, Any] | None]
    settings: Mapping[str, Any]

    @contextmanager
    def noting_attention(self) -> Iterator[list[tuple[int, Any]]]:
        """Give a list of the attention layers that run meanwhile, in that order."""
        noted: list[tuple[int, Any]] = []
        hooks = [
            module.register_forward_hook(lambda *_, found=found: noted.append(found))
            for module in self.module.modules()
            if (found := self.attention_of(module))
        ]
        yield noted
        for hook in hooks:
            hook.remove()


def _state(found: Recognised) -> dict[str, Any]:
    import torch

    return {
        name: torch.from_numpy(tensor.numpy().astype(np.float32, copy=False))
        for name, tensor in found.state.tensors.items()
    }


def _adm_attention(module: Any) -> tuple[int, Any] | None:
    from guided_diffusion import unet

    if not isinstance(module, unet.AttentionBlock | unet.AttentionPool2d):
        return None
    heads = module.num_heads
    bias = (module.qkv if isinstance(module, unet.AttentionBlock) else module.qkv_proj).bias
    if isinstance(module.attention, unet.QKVAttentionLegacy):
        bias = bias.reshape(heads, 3, -1).transpose(0, 1)
    return heads, bias.flatten()


def _adm_settings(found: Recognised, flags: Mapping[str, Any]) -> dict[str, Any]:
    from guided_diffusion import script_util

    model = found.model
    learn_sigma = model.structure.out_channels > model.image_channels
    shared = ("sigma_small", "noise_schedule", "predict_xstart", "rescale_timesteps")
    process = script_util.create_gaussian_diffusion(
        steps=flags["diffusion_steps"],
        learn_sigma=learn_sigma,
        **{n: flags[n] for n in shared if n in flags},
    )
    betas = process.betas
    if flags["noise_schedule"] == "linear":  # DDRM's flags move its ends
        ends = flags.get("beta_start", betas[0]), flags.get("beta_end", betas[-1])
        betas = np.linspace(*ends, len(betas))
    return {
        "noise_levels": noise_levels(betas),
        "timestep_scale": 1000 / len(betas) if process.rescale_timesteps else 1.0,
        "prediction": "epsilon" if process.model_mean_type.name == "EPSILON" else "xstart",
        "variance": flags.get("model_var_type", process.model_var_type.name.lower()),
        "clip_denoised": flags.get("clip_denoised", True),
        "image_size": [model.height, model.width],
        "low_res_size": model.low_res_size,
    }


def _from_guided_diffusion(found: Recognised) -> TorchNetwork:
    import torch
    from guided_diffusion import unet

    model, structure = found.model, found.model.structure
    finest = structure.levels[0]
    flags = {name: setting.value for name, setting in model.settings.items()}
    shapes = {
        "image_size": model.height,
        "in_channels": model.image_channels,
        "model_channels": structure.sinusoid_channels,
        "out_channels": structure.out_channels,
        "num_res_blocks": finest.blocks,
        "attention_resolutions": structure.attention_factors,
        "channel_mult": structure.channel_mult,
        "use_scale_shift_norm": structure.scale_shift,
        "resblock_updown": finest.downsample == "block",
    }
    if structure.head is not None:
        head_channels, pool = flags["classifier_num_head_channels"], structure.head.pool
        build = partial(unet.EncoderUNetModel, num_head_channels=head_channels, pool=pool)
        settings = {}
    else:
        attention = (
            "num_heads",
            "num_head_channels",
            "num_heads_upsample",
            "use_new_attention_order",
        )
        build = partial(
            unet.SuperResModel if model.kind == "upsampler" else unet.UNetModel,
            num_classes=structure.class_count or None,
            **{n: flags[n] for n in attention if n in flags},
        )
        settings = _adm_settings(found, flags)
    # Its 32 groups are a constant, which forks edit.
    norm = partial(torch.nn.GroupNorm, flags.get("norm_num_groups", 32))
    with mock.patch.object(unet, "normalization", norm):
        module = build(**shapes)
    module.load_state_dict(_state(found), assign=True)
    return TorchNetwork(module.eval(), module, _adm_attention, settings)


def _diffusers_attention(module: Any) -> tuple[int, Any] | None:
    import torch

    if not hasattr(module, "to_q"):
        return None
    return module.heads, torch.cat([module.to_q.bias, module.to_k.bias, module.to_v.bias])


def _from_diffusers(found: Recognised) -> TorchNetwork:
    from diffusers import DDPMScheduler, UNet2DModel

    def renamed(name: str) -> str:
        return ".".join(_OLD_ATTENTION_NAMES.get(part, part) for part in name.split("."))

    config, scheduler_config = map(dict, found.arguments)
    module = UNet2DModel.from_config(config)
    module.load_state_dict({renamed(k): v for k, v in _state(found).items()}, assign=True)
    scheduler = DDPMScheduler.from_config(scheduler_config)
    options, clip = scheduler.config, found.model.settings.get("clip_denoised")
    of_noise = options.prediction_type == "epsilon" and scheduler_config.get(
        "predict_epsilon", True
    )
    settings = {
        "noise_levels": noise_levels(scheduler.betas.numpy()),
        "timestep_scale": 1.0,
        "prediction": "epsilon" if of_noise else "xstart",
        "variance": options.variance_type.removesuffix("_log"),
        "clip_denoised": clip.value if clip else bool(options.clip_sample),
        "image_size": np.broadcast_to(module.config.sample_size, 2),
    }
    return TorchNetwork(
        module.eval(), lambda x, t, y=None: module(x, t, y).sample, _diffusers_attention, settings
    )


# By the name of the family.
BUILDERS = {"guided-diffusion": _from_guided_diffusion, "diffusers": _from_diffusers}
