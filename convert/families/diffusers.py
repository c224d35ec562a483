"""diffusers' UNet2DModel, whose two configuration files settle what its shapes hide."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from convert.architectures.family import Family, Given, Recognised
from convert.architectures.flags import (
    CLASSIFIER,
    MAX_DIFFUSION_STEPS,
    MAX_IMAGE_SIZE,
    SAMPLING,
    Flags,
    Setting,
)
from convert.architectures.inference import readings
from convert.architectures.mapping import map_tensors
from convert.architectures.model import (
    Conventions,
    Diffusion,
    Heads,
    Model,
    cosine_betas,
    linear_betas,
)
from convert.architectures.naming import by_level, resampler
from convert.architectures.state_dict import Naming, StateDict
from convert.architectures.structure import NORM_GROUPS, Structure
from convert.configs.diffusers_folder import ConfigFile, find_configs
from convert.plumbing.errors import ConvertError, some_of

Test = Callable[[Any], bool]


def _among(*values: object) -> Test:
    return lambda value: value in values


def _whole(least: int, most: int) -> Test:
    return lambda value: type(value) is int and least <= value <= most


def _real(least: float, most: float) -> Test:
    return lambda value: type(value) in (int, float) and least <= value <= most


def _list_of(test: Test, least: int = 1, most: int = MAX_DIFFUSION_STEPS) -> Test:
    return lambda value: (
        isinstance(value, list) and least <= len(value) <= most and all(map(test, value))
    )


def _either(*tests: Test) -> Test:
    return lambda value: any(test(value) for test in tests)


def _anything(_value: object) -> bool:
    return True


_side, _null, _switch = _whole(1, MAX_IMAGE_SIZE), _among(None), _among(True, False)
_DOWN_BLOCKS = ("DownBlock2D", "AttnDownBlock2D", "ResnetDownsampleBlock2D")
_UP_BLOCKS = ("UpBlock2D", "AttnUpBlock2D", "ResnetUpsampleBlock2D")

# Each option's default in diffusers, and the values that we can honour.
_UNET_OPTIONS: dict[str, tuple[Any, Test]] = {
    "_class_name": ("UNet2DModel", _among("UNet2DModel")),
    "act_fn": ("silu", _among("silu", "swish")),
    "add_attention": (True, _switch),
    "attention_head_dim": (8, _either(_null, _whole(1, 65536))),
    "attn_norm_num_groups": (None, _among(None, NORM_GROUPS)),
    "block_out_channels": ([224, 448, 672, 896], _anything),
    "center_input_sample": (False, _among(False)),
    "class_embed_type": (None, _null),
    "down_block_types": (
        ["DownBlock2D", *["AttnDownBlock2D"] * 3],
        _list_of(_among(*_DOWN_BLOCKS)),
    ),
    "downsample_padding": (1, _whole(0, 1)),
    "downsample_type": ("conv", _among("conv", "resnet")),
    "dropout": (0.0, _anything),
    "flip_sin_to_cos": (True, _switch),
    "freq_shift": (0, _real(0, 1)),
    "in_channels": (3, _anything),
    "layers_per_block": (2, _anything),
    "mid_block_scale_factor": (1, _among(1)),
    "mid_block_type": ("UNetMidBlock2D", _among("UNetMidBlock2D")),
    "norm_eps": (1e-5, _real(1e-19, 1)),
    "norm_num_groups": (NORM_GROUPS, _among(NORM_GROUPS)),
    "num_class_embeds": (None, _anything),
    "num_train_timesteps": (None, _anything),  # only for learned time embeddings
    "out_channels": (3, _anything),
    "resnet_time_scale_shift": ("default", _among("default", "scale_shift")),
    "sample_size": (None, _either(_side, _list_of(_side, 2, 2))),
    "time_embedding_dim": (None, _anything),
    "time_embedding_type": ("positional", _among("positional")),
    "up_block_types": ([*["AttnUpBlock2D"] * 3, "UpBlock2D"], _list_of(_among(*_UP_BLOCKS))),
    "upsample_type": ("conv", _among("conv", "resnet")),
}
_SCHEDULER_OPTIONS: dict[str, tuple[Any, Test]] = {
    "_class_name": ("DDPMScheduler", _among("DDPMScheduler", "DDIMScheduler")),
    "beta_end": (0.02, _real(0, 1)),
    "beta_schedule": ("linear", _among("linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid")),
    "beta_start": (0.0001, _real(0, 1)),
    "clip_sample": (True, _switch),
    "clip_sample_range": (1.0, _among(1)),
    "dynamic_thresholding_ratio": (0.995, _anything),
    "num_train_timesteps": (1000, _whole(2, MAX_DIFFUSION_STEPS)),
    "predict_epsilon": (True, _switch),
    "prediction_type": ("epsilon", _among("epsilon", "sample")),
    "rescale_betas_zero_snr": (False, _among(False)),
    "sample_max_value": (1.0, _anything),
    "set_alpha_to_one": (True, _among(True)),
    "steps_offset": (0, _among(0)),
    "tensor_format": ("pt", _anything),
    "thresholding": (False, _among(False)),
    "timestep_spacing": ("leading", _among("leading", "linspace")),
    "trained_betas": (None, _either(_null, _list_of(_real(0, 1), 2))),
    "variance_type": (
        "fixed_small",
        _among("fixed_small", "fixed_small_log", "fixed_large", "learned_range"),
    ),
}


def _namings(network: StateDict) -> list[Naming]:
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
    units = by_level(blocks, lone, patterns)
    units |= {k: resampler(network, v, "conv") for k, v in units.items() if k.endswith("resample")}
    old = any(module.endswith(".query") for module in network.modules)
    members = {
        "time": ("time_emb_proj",),
        "skip": ("conv_shortcut",),
        "norm": ("group_norm",),
        "qkv": ("query", "key", "value") if old else ("to_q", "to_k", "to_v"),
        "out": ("proj_attn",) if old else ("to_out.0",),
    }
    return [Naming(blocks, units, members, middle_may_lack=True)]


class _Options:
    def __init__(self, config: ConfigFile, known: Mapping[str, tuple[Any, Test]]) -> None:
        self._config = config
        self._values = {name: default for name, (default, _) in known.items()} | dict(config.values)
        for name, value in self._values.items():
            harmless = name.startswith("_") or value is None
            if not (known[name][1](value) if name in known else harmless):
                raise self.refusal(name, "which is not supported; use diffusers for this model")

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def refusal(self, name: str, reason: str) -> ConvertError:
        return ConvertError(
            f"{name} is {json.dumps(self[name])[:200]}, {reason}", self._config.path
        )

    def settings(self, *names: str) -> Flags:
        origins = {True: self._config.path.name, False: "diffusers' default"}
        return {name: Setting(self[name], origins[name in self._config.values]) for name in names}


def _check_against_shapes(unet: _Options, structure: Structure) -> None:
    levels = structure.levels
    agrees = {
        "in_channels": unet["in_channels"] == structure.in_channels,
        "out_channels": unet["out_channels"] == structure.out_channels,
        "block_out_channels": unet["block_out_channels"] == [level.channels for level in levels],
        "layers_per_block": all(level.blocks == unet["layers_per_block"] for level in levels),
        "down_block_types": [name.startswith("Attn") for name in unet["down_block_types"]]
        == [level.down_attention for level in levels],
        "up_block_types": [name.startswith("Attn") for name in unet["up_block_types"]]
        == [level.up_attention for level in reversed(levels)],
        "resnet_time_scale_shift": (unet["resnet_time_scale_shift"] != "default")
        == structure.scale_shift,
        "add_attention": unet["add_attention"] == structure.middle_attention,
        "num_class_embeds": (unet["num_class_embeds"] or 0) == structure.class_count,
        "attn_norm_num_groups": not structure.middle_attention
        or structure.middle_attention_norm
        or (structure.scale_shift and unet["attn_norm_num_groups"] is None),
    }
    for name in (name for name, agreed in agrees.items() if not agreed):
        raise unet.refusal(
            name, "which the weights contradict; use the config.json saved with them"
        )


def _betas(scheduler: _Options) -> list[float]:
    if scheduler["trained_betas"] is not None:
        return [float(beta) for beta in scheduler["trained_betas"]]
    steps, start, end = (
        scheduler[name] for name in ("num_train_timesteps", "beta_start", "beta_end")
    )
    match scheduler["beta_schedule"]:
        case "scaled_linear":
            return [root**2 for root in linear_betas(steps, math.sqrt(start), math.sqrt(end))]
        case "squaredcos_cap_v2":
            return cosine_betas(steps)
        case "sigmoid":
            return [start + (end - start) / (1 + math.exp(-x)) for x in np.linspace(-6, 6, steps)]
    return linear_betas(steps, start, end)


def _model(structure: Structure, unet: _Options, scheduler: _Options) -> Model:
    _check_against_shapes(unet, structure)
    variance = scheduler["variance_type"].removesuffix("_log")
    if structure.out_channels != structure.in_channels * (2 if variance == "learned_range" else 1):
        reason = (
            f"which does not fit {structure.in_channels} input channels and a {variance} variance"
        )
        raise unet.refusal("out_channels", f"{reason}; use diffusers for this model")
    size = unet["sample_size"]
    height, width = size if isinstance(size, list) else (size, size)
    predicts_noise = scheduler["prediction_type"] == "epsilon" and scheduler["predict_epsilon"]
    return Model(
        kind="unet",
        structure=structure,
        height=height,
        width=width,
        heads=Heads.of(structure, unet["attention_head_dim"] or -1),
        conventions=Conventions(
            sines_first=not unet["flip_sin_to_cos"],
            frequency_shift=unet["freq_shift"],
            norm_epsilon=unet["norm_eps"],
            downsample_padding=unet["downsample_padding"],
        ),
        diffusion=Diffusion(
            betas=_betas(scheduler),
            prediction="epsilon" if predicts_noise else "xstart",
            variance=variance,
            clip_denoised=bool(scheduler["clip_sample"]),
        ),
        settings=unet.settings("sample_size", "attention_head_dim")
        | scheduler.settings(
            "beta_schedule", "num_train_timesteps", "prediction_type", "variance_type"
        ),
    )


def _recognise(network: StateDict, given: Given) -> Recognised:
    if stray := [f"--{name}" for name in given.flags if name not in CLASSIFIER | SAMPLING]:
        raise ConvertError(
            f"these are diffusers weights, whose config.json stands in for {some_of(stray)}; leave "
            "the flags out"
        )
    unet, scheduler = find_configs(given.checkpoint, given.configs)
    # First, since an option that we cannot honour says more than the odd tensors that come with it.
    options = _Options(unet, _UNET_OPTIONS)
    (reading,) = readings(network)
    model = _model(
        reading.structure, options, _Options(scheduler, _SCHEDULER_OPTIONS)
    ).for_sampling(given.flags)
    tensors = list(map_tensors(model, reading.tensors))
    return Recognised(network, model, tensors, [unet.path, scheduler.path])


FAMILY = Family(
    "diffusers",
    ("time_embedding.linear_1.weight", "down_blocks.0.resnets.0.time_emb_proj.weight"),
    _namings,
    _recognise,
)
