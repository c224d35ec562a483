"""A checkpoint in its family's own code.

The converter finds the weights and reads the flags. What the flags mean is left to that code, so a
record is independent of the conversion. PyTorch and that code are imported only when used.
"""

import re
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
    takes_low_res: bool = False  # otherwise a condition is among the channels of x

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


def _without_steps(
    prediction: str, timestep_scale: float, clips: bool, size: Any
) -> dict[str, Any]:
    return {
        "noise_levels": noise_levels(None),
        "timestep_scale": float(timestep_scale),
        "prediction": prediction,
        "clip_denoised": clips,
        "image_size": np.broadcast_to(size, 2),
    }


def _clips(flags: Mapping[str, Any], usually: bool) -> bool:
    return usually if flags["clip_denoised"] is None else bool(flags["clip_denoised"])


def _prediction_without_steps(flags: Mapping[str, Any]) -> str | None:
    if mode := flags["training_mode"]:
        return "edm" if mode == "edm" else "consistency"
    return "flow" if flags["prediction"] == "flow" else None


def _adm_settings(found: Recognised, flags: Mapping[str, Any]) -> dict[str, Any]:
    from guided_diffusion import script_util

    model = found.model
    if prediction := _prediction_without_steps(flags):
        is_flow = prediction == "flow"
        clips = _clips(flags, not is_flow)
        return _without_steps(prediction, 1 if is_flow else 250, clips, model.height)
    learn_sigma = model.structure.out_channels > model.image_channels
    shared = ("sigma_small", "noise_schedule", "rescale_timesteps")
    process = script_util.create_gaussian_diffusion(
        steps=flags["diffusion_steps"],
        learn_sigma=learn_sigma,
        **{n: flags[n] for n in shared},
    )
    betas = process.betas
    if flags["betas"]:
        betas = flags["betas"]
    elif flags["noise_schedule"] == "linear":  # DDRM's flags move its ends
        ends = flags["beta_start"] or betas[0], flags["beta_end"] or betas[-1]
        betas = np.linspace(*ends, len(betas))
    return {
        "noise_levels": noise_levels(betas),
        "timestep_scale": 1000 / len(betas) if process.rescale_timesteps else 1.0,
        "prediction": flags["prediction"],
        "variance": flags["model_var_type"] or process.model_var_type.name.lower(),
        "clip_denoised": _clips(flags, True),
        "image_size": [model.height, model.width],
        "low_res_size": model.low_res_size,
    }


def _from_guided_diffusion(found: Recognised) -> TorchNetwork:
    import torch
    from guided_diffusion import unet

    model, structure = found.model, found.model.structure
    finest = structure.levels[0]
    flags = found.values or {name: setting.value for name, setting in found.settings.items()}
    upsamples = model.kind == "upsampler" and flags["condition"] == "last"
    shapes = {
        "image_size": model.height,
        "in_channels": model.image_channels if upsamples else structure.in_channels,
        "model_channels": structure.sinusoid_channels,
        "out_channels": structure.out_channels,
        "num_res_blocks": finest.blocks,
        "attention_resolutions": structure.attention_factors,
        "channel_mult": structure.channel_mult,
        "use_scale_shift_norm": structure.scale_shift,
        "resblock_updown": finest.downsample == "block",
        "conv_resample": finest.downsample != "pool",
    }
    if structure.pool:
        head_channels, pool = flags["classifier_num_head_channels"], structure.pool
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
            unet.SuperResModel if upsamples else unet.UNetModel,
            num_classes=structure.class_count or None,
            **{n: flags[n] for n in attention},
        )
        settings = _adm_settings(found, flags)
    # Its 32 groups are a constant, which forks edit.
    norm = partial(
        torch.nn.GroupNorm, flags.get("norm_num_groups", 32), eps=flags.get("norm_eps", 1e-5)
    )
    with mock.patch.object(unet, "normalization", norm):
        module = build(**shapes)
    # consistency_models keeps the weights of attention as those of 2-D convolutions.
    state = {
        k: v.squeeze(3) if v.ndim == 4 and re.search("qkv|proj_out", k) else v
        for k, v in _state(found).items()
    }
    module.load_state_dict(state, assign=True)
    return TorchNetwork(module.eval(), module, _adm_attention, settings, upsamples)


def _diffusers_attention(module: Any) -> tuple[int, Any] | None:
    import torch

    if not hasattr(module, "to_q"):
        return None
    return module.heads, torch.cat([module.to_q.bias, module.to_k.bias, module.to_v.bias])


def _diffusers_settings(found: Recognised, config: dict[str, Any], size: Any) -> dict[str, Any]:
    from diffusers import DDPMScheduler

    flags = found.values
    if (prediction := _prediction_without_steps(flags)) == "flow":
        return _without_steps(prediction, 1, _clips(flags, False), size)
    if prediction:
        return _without_steps(prediction, 250, _clips(flags, True), size)
    scheduler = DDPMScheduler.from_config(config)
    options = scheduler.config
    predictions = {"epsilon": "epsilon", "sample": "xstart", "v_prediction": "v"}
    return {
        "noise_levels": noise_levels(scheduler.betas.numpy()),
        "timestep_scale": 1.0,
        "prediction": predictions[
            options.prediction_type if config["predict_epsilon"] else "sample"
        ],
        "variance": options.variance_type.removesuffix("_log"),
        "clip_denoised": _clips(flags, bool(options.clip_sample)),
        "image_size": np.broadcast_to(size, 2),
    }


def _from_diffusers(found: Recognised) -> TorchNetwork:
    from diffusers import UNet2DModel

    def renamed(name: str) -> str:
        return ".".join(_OLD_ATTENTION_NAMES.get(part, part) for part in name.split("."))

    config, scheduler_config = map(dict, found.arguments)
    module = UNet2DModel.from_config(config)
    module.load_state_dict({renamed(k): v for k, v in _state(found).items()}, assign=True)
    settings = _diffusers_settings(found, scheduler_config, module.config.sample_size)
    return TorchNetwork(
        module.eval(), lambda x, t, y=None: module(x, t, y).sample, _diffusers_attention, settings
    )


def _monai_attention(module: Any) -> tuple[int, Any] | None:
    import torch

    if not hasattr(module, "use_combined_linear"):
        return None
    layers = [module.qkv] if module.use_combined_linear else [module.to_q, module.to_k, module.to_v]
    return module.num_heads, torch.cat([layer.bias for layer in layers])


def _monai_settings(found: Recognised) -> dict[str, Any]:
    from monai.networks.schedulers.ddpm import DDPMScheduler

    flags, model = found.values, found.model
    size, rule = [model.height, model.width], flags["noise_schedule"]
    if flags["prediction"] == "flow":
        return _without_steps("flow", 1, _clips(flags, False), size)
    ends = {name: flags[name] for name in ("beta_start", "beta_end") if flags[name]}
    options = {"schedule": rule} if rule == "cosine" else {"schedule": f"{rule}_beta", **ends}
    scheduler = DDPMScheduler(flags["diffusion_steps"], **options)
    return {
        "noise_levels": noise_levels(flags["betas"] or scheduler.betas.numpy()),
        "timestep_scale": 1.0,
        "prediction": flags["prediction"],
        "clip_denoised": _clips(flags, scheduler.clip_sample),
        "image_size": size,
    }


def _from_monai(found: Recognised) -> TorchNetwork:
    from monai.networks.nets.diffusion_model_unet import DiffusionModelUNet

    structure, state = found.model.structure, _state(found)
    module = DiffusionModelUNet(
        2,
        structure.in_channels,
        structure.out_channels,
        num_res_blocks=[level.blocks for level in structure.levels],
        channels=[level.channels for level in structure.levels],
        attention_levels=[level.down_attention for level in structure.levels],
        resblock_updown=structure.levels[0].downsample == "block",
        num_class_embeds=structure.class_count or None,
        include_fc="middle_block.attention.attn.out_proj.weight" in state,
        use_combined_linear="middle_block.attention.attn.qkv.weight" in state,
        **{n: found.values[n] for n in ("num_head_channels", "norm_num_groups", "norm_eps")},
    )
    is_old = "middle_block.attention.to_q.weight" in state  # monai-generative's
    (module.load_old_state_dict if is_old else module.load_state_dict)(state)

    def call(x: Any, t: Any, y: Any = None) -> Any:
        return module(x, t, class_labels=y)

    return TorchNetwork(module.eval(), call, _monai_attention, _monai_settings(found))


def _edm_attention(module: Any) -> tuple[int, Any] | None:
    if not getattr(module, "num_heads", 0):
        return None
    return module.num_heads, module.qkv.bias.reshape(-1, 3).T.flatten()


def _from_edm(found: Recognised) -> TorchNetwork:
    """Built anew by EDM's checkout. The source inside the pickle is never run."""
    import torch
    from training import networks

    model, structure, state = found.model, found.model.structure, _state(found)
    classes, is_adm = structure.class_count, "out_conv.weight" in state
    first = state[f"enc.{model.height}x{model.height}_conv.weight"]
    width = structure.sinusoid_channels if is_adm else len(first)
    taps = max((len(v.flatten()) for k, v in state.items() if "resample_filter" in k), default=4)
    build = partial(
        networks.SongUNet,
        embedding_type="fourier" if "map_noise.freqs" in state else "positional",
        channel_mult_noise=structure.sinusoid_channels // width,
        encoder_type="residual" if any("aux_residual" in name for name in state) else "standard",
        resample_filter=[1, 3, 3, 1] if taps > 4 else [1, 1],
    )
    state.pop("map_augment.weight", None)
    module = (networks.DhariwalUNet if is_adm else build)(
        model.height,
        structure.in_channels,
        structure.out_channels,
        label_dim=classes,
        model_channels=width,
        channel_mult=[level.channels // width for level in structure.levels],
        channel_mult_emb=structure.embedding_channels // width,
        num_blocks=structure.levels[0].blocks,
        attn_resolutions=[model.height // factor for factor in structure.attention_factors],
    )
    module.load_state_dict(state, assign=True)

    def call(x: Any, t: Any, y: Any = None) -> Any:
        return module(x, t, None if y is None else torch.eye(classes)[y])

    settings = {"prediction": found.settings["prediction"].value, "image_size": [model.height] * 2}
    return TorchNetwork(module.eval(), call, _edm_attention, settings)


# By the name of the family.
BUILDERS: dict[str, Callable[[Recognised], TorchNetwork]] = {
    "guided-diffusion": _from_guided_diffusion,
    "consistency_models": _from_guided_diffusion,
    "diffusers": _from_diffusers,
    "MONAI": _from_monai,
    "EDM": _from_edm,
}
PACKAGES = {"consistency_models": "guided-diffusion", "EDM": "a checkout of NVlabs/edm"}
