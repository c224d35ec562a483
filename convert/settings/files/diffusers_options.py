"""The options of diffusers' network and schedulers: their defaults, and what we can honour."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from convert.plumbing.errors import ConvertError
from convert.settings.files.diffusers_folder import ConfigFile
from convert.settings.table import MAX_DIFFUSION_STEPS, MAX_IMAGE_SIZE
from convert.settings.values import NULLS, Flags, Setting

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


_side, _width = _whole(1, MAX_IMAGE_SIZE), _whole(1, 65536)
_null, _switch = _among(None), _among(True, False)
_DOWN_BLOCKS = ("DownBlock2D", "AttnDownBlock2D", "ResnetDownsampleBlock2D")
_UP_BLOCKS = ("UpBlock2D", "AttnUpBlock2D", "ResnetUpsampleBlock2D")
# The schedulers that are only another way to sample a model that was trained on betas, each with
# the defaults in which it differs. One with no clip_sample has no such option, and never clips.
_LATENT_BETAS = {"beta_start": 0.00085, "beta_end": 0.012}
SAMPLERS: dict[str, Mapping[str, Any]] = {
    f"{name}Scheduler": defaults
    for names, defaults in (
        ("DDIM DDIMInverse DDIMParallel DDPM DDPMParallel RePaint", {"clip_sample": True}),
        ("HeunDiscrete", {"clip_sample": False, **_LATENT_BETAS}),
        ("DPMSolverSDE KDPM2AncestralDiscrete KDPM2Discrete", _LATENT_BETAS),
        ("DEISMultistep DPMSolverMultistep DPMSolverMultistepInverse DPMSolverSinglestep", {}),
        ("EulerAncestralDiscrete EulerDiscrete LMSDiscrete PNDM SASolver UniPCMultistep", {}),
    )
    for name in names.split()
}

# Each option's default in diffusers, and the values that we can honour. Shapes replace some.
UNET: dict[str, tuple[Any, Test]] = {
    "_class_name": ("UNet2DModel", _among("UNet2DModel")),
    "act_fn": ("silu", _among("silu", "swish")),
    "add_attention": (True, _switch),
    "attention_head_dim": (8, _either(_null, _width)),
    "attn_norm_num_groups": (None, _width),
    "block_out_channels": (None, _anything),
    "center_input_sample": (False, _among(False)),
    "class_embed_type": (None, _null),
    "down_block_types": (None, _list_of(_among(*_DOWN_BLOCKS))),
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
    "norm_num_groups": (32, _width),
    "num_class_embeds": (None, _anything),
    "out_channels": (3, _anything),
    "resnet_time_scale_shift": ("default", _among("default", "scale_shift")),
    "sample_size": (None, _either(_side, _list_of(_side, 2, 2))),
    "time_embedding_dim": (None, _anything),
    "time_embedding_type": ("positional", _among("positional")),
    "up_block_types": (None, _list_of(_among(*_UP_BLOCKS))),
    "upsample_type": ("conv", _among("conv", "resnet")),
}
AUTOENCODER: dict[str, tuple[Any, Test]] = {
    "_class_name": ("VQModel", _among("VQModel", "AutoencoderKL")),
    "act_fn": ("silu", _among("silu", "swish")),
    "down_block_types": (None, _list_of(_among("DownEncoderBlock2D", "AttnDownEncoderBlock2D"))),
    "mid_block_add_attention": (True, _switch),
    "norm_num_groups": (32, _width),
    "norm_type": ("group", _among("group")),
    "scaling_factor": (0.18215, _real(0, 1e6)),
    "shift_factor": (0, _among(0)),
    "up_block_types": (None, _list_of(_among("UpDecoderBlock2D", "AttnUpDecoderBlock2D"))),
    "use_post_quant_conv": (True, _switch),
    **dict.fromkeys(
        """block_out_channels force_upcast in_channels latent_channels layers_per_block
        lookup_from_codebook num_vq_embeddings out_channels sample_size use_quant_conv
        vq_embed_dim""".split(),  # noqa: SIM905
        (None, _anything),
    ),
}
SCHEDULER: dict[str, tuple[Any, Test]] = {
    "_class_name": ("DDPMScheduler", _among(*SAMPLERS)),
    "beta_end": (0.02, _real(0, 1)),
    "beta_schedule": ("linear", _among("linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid")),
    "beta_start": (0.0001, _real(0, 1)),
    "clip_sample": (False, _switch),
    "clip_sample_range": (1.0, _among(1)),
    "num_train_timesteps": (1000, _whole(2, MAX_DIFFUSION_STEPS)),
    "predict_epsilon": (True, _switch),
    "prediction_type": ("epsilon", _among("epsilon", "sample", "v_prediction")),
    "rescale_betas_zero_snr": (False, _switch),
    "thresholding": (False, _among(False)),
    "timestep_type": ("discrete", _among("discrete")),
    "trained_betas": (None, _either(_null, _list_of(_real(0, 1), 2))),
    "use_dynamic_shifting": (False, _among(False)),
    "use_flow_sigmas": (False, _among(False)),
    "variance_type": (
        "fixed_small",
        _among("fixed_small", "fixed_small_log", "fixed_large", "fixed_large_log", "learned_range"),
    ),
}
CONSISTENCY_CLASS = "CMStochasticIterativeScheduler"
CONSISTENCY: dict[str, tuple[Any, Test]] = {
    "_class_name": (CONSISTENCY_CLASS, _among(CONSISTENCY_CLASS)),
    "clip_denoised": (True, _switch),
    "num_train_timesteps": (40, _whole(2, MAX_DIFFUSION_STEPS)),
    "rho": (7.0, _real(1, 100)),
    "s_noise": (1.0, _anything),
    "sigma_data": (0.5, _real(0, 1e4)),
    "sigma_max": (80.0, _real(0, 1e4)),
    "sigma_min": (0.002, _real(0, 1e4)),
}
_MEANT_AS_NULL = ("attention_head_dim", "mid_block_type", "norm_num_groups")
# What tunes diffusers' own samplers, what EMAModel adds, and the length of a learned embedding.
_WITHOUT_EFFECT = frozenset(
    """
    algorithm_type corrector_order disable_corrector dynamic_thresholding_ratio eta euler_at_final
    final_sigmas_type flow_shift interpolation_type lambda_min_clipped lower_order_final
    noise_sampler_seed predict_x0 predictor_order sample_max_value set_alpha_to_one shift_terminal
    sigma_max sigma_min skip_prk_steps solver_order solver_p solver_type steps_offset tensor_format
    time_shift_type timestep_spacing use_beta_sigmas use_exponential_sigmas use_karras_sigmas
    use_lu_lambdas
    decay foreach inv_gamma min_decay optimization_step power update_after_step use_ema_warmup
    num_train_timesteps
    """.split()  # noqa: SIM905
)


# The options of which we can honour only some values, and that are no settings of ours.
RESTRICTED = frozenset(
    """
    act_fn center_input_sample class_embed_type clip_sample_range mid_block_scale_factor
    thresholding time_embedding_type timestep_type use_dynamic_shifting use_flow_sigmas
    """.split()  # noqa: SIM905
)


def value_in(text: str) -> Any:
    """Of an option that a file of another kind than JSON states."""
    if "," in text:
        return [value_in(item) for item in text.split(",")]
    with suppress(ValueError, RecursionError):
        return json.loads("null" if text.lower() in NULLS else text.lower())
    return text


def is_honoured(option: str, text: str) -> bool:
    return (value := value_in(text)) is None or (UNET | SCHEDULER)[option][1](value)


class Options:
    """A file's options. Null stands for the default, wherever it has no meaning of its own."""

    def __init__(self, config: ConfigFile, known: Mapping[str, tuple[Any, Test]]) -> None:
        self._path = config.path
        origin = config.path.name if config.path else ""
        self.stated: Flags = {}
        self.defaults = {name: default for name, (default, _) in known.items()}
        for name, value in config.values.items():
            if name in known and (value is not None or name in _MEANT_AS_NULL):
                self.stated[name] = Setting(value, origin)
                holds = known[name][1](value)
            else:
                holds = name.startswith("_") or value is None or name in _WITHOUT_EFFECT
            if not holds:
                raise self.refusal(name, value, "which is not supported; use diffusers for it")

    def __getitem__(self, name: str) -> Any:
        return self.stated[name].value if name in self.stated else self.defaults[name]

    def refusal(self, name: str, value: object, reason: str) -> ConvertError:
        return ConvertError(f"{name} is {json.dumps(value)[:200]}, {reason}", self._path)

    def arguments(self) -> dict[str, Any]:
        return {name: self[name] for name in self.defaults if not name.startswith("_")}

    @property
    def is_whole(self) -> bool:
        """A class was named, so its defaults hold for whatever was not stated."""
        return "_class_name" in self.stated
