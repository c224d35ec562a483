"""guided-diffusion's flags: their names, types and defaults."""

import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from convert.plumbing.errors import UsageError
from convert.plumbing.near_misses import suggestion
from convert.plumbing.terminal import BOOLEANS

MAX_IMAGE_SIZE = 8192
MAX_DIFFUSION_STEPS = 100_000


@dataclass(frozen=True)
class Setting:
    value: Any
    origin: str


Flags = dict[str, Setting]


def _boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("True or False")
    return BOOLEANS[text.lower()]


def _whole(least: int, most: int, unset: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        digits = text.removeprefix("-")
        if (
            digits.isdecimal()
            and len(text) < 12
            and (least <= int(text) <= most or int(text) == unset)
        ):
            return int(text)
        raise ValueError(
            f"a whole number from {least} to {most}" + (f", or {unset}" if unset else "")
        )

    return parse


def _number(text: str, expected: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < 1e9:
        raise ValueError(expected)
    return value


def _beta(text: str) -> float:
    return _number(text, "a number between 0 and 1")


def _sigma(text: str) -> float:
    return _number(text, "a positive number")


def _numbers(text: str) -> tuple[float, ...]:
    items = text.strip("[]() ,").split(",")
    return tuple(_number(item, "positive numbers with commas between them") for item in items)


def _range(text: str) -> str:
    with suppress(ValueError):
        low, high = map(float, text.strip("[]() ").split(","))
        if -1e4 <= low <= high - 1e-3 and high <= 1e4:
            return spell((low, high))
    raise ValueError("the values of black and of white, such as 0,1")


def _one_of(*names: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(" or ".join(names))
        return text.lower()

    return parse


_size, _width = _whole(1, MAX_IMAGE_SIZE), _whole(1, 65536)
_width_or_unset = _whole(1, 65536, unset=-1)

# What shapes hide: the parser, and guided-diffusion's default.
HIDDEN: dict[str, tuple[Callable[[str], Any], Any]] = {
    "image_size": (_size, 64),
    "large_size": (_size, 256),
    "small_size": (_size, 64),
    "num_heads": (_width, 4),
    "num_head_channels": (_width_or_unset, -1),
    "num_heads_upsample": (_width_or_unset, -1),
    "use_new_attention_order": (_boolean, False),
    "noise_schedule": (_one_of("linear", "cosine"), "linear"),
    "diffusion_steps": (_whole(2, MAX_DIFFUSION_STEPS), 1000),
    "rescale_timesteps": (_boolean, False),
    "predict_xstart": (_boolean, False),
    # These come from its relatives: improved-diffusion, DPS and DDRM.
    "sigma_small": (_boolean, False),
    "model_var_type": (_one_of("learned_range", "learned", "fixed_small", "fixed_large"), None),
    "beta_start": (_beta, None),
    "beta_end": (_beta, None),
    "norm_num_groups": (_width, 32),  # guided-diffusion has no such flag, but its forks differ
    "prediction": (_one_of("epsilon", "xstart", "v", "flow"), None),  # overrules predict_xstart
    # These are for consistency_models.
    "training_mode": (_one_of("edm", "consistency_distillation", "consistency_training"), None),
    "sigma_min": (_sigma, None),
    "sigma_max": (_sigma, None),
    "second_sigma": (_sigma, None),
}
# What shapes reveal. These are only checked.
VISIBLE: dict[str, Callable[[str], Any]] = {
    "num_channels": _width,
    "num_res_blocks": _numbers,
    "channel_mult": _numbers,
    "attention_resolutions": _numbers,
    "learn_sigma": _boolean,
    "class_cond": _boolean,
    "resblock_updown": _boolean,
    "use_scale_shift_norm": _boolean,
    "in_channels": _width,
    "out_channels": _width,
}
# They apply only to a classifier, which in turn heeds no other flag but the image size: users pass
# both kinds to guided-diffusion in one command.
CLASSIFIER: dict[str, Callable[[str], Any]] = {
    "classifier_width": _width,
    "classifier_depth": _numbers,
    "classifier_attention_resolutions": _numbers,
    "classifier_resblock_updown": _boolean,
    "classifier_use_scale_shift_norm": _boolean,
    "classifier_pool": _one_of("adaptive", "attention", "spatial", "spatial_v2"),
    "classifier_num_head_channels": _width,
}
# The file keeps these, for any family.
SAMPLING: dict[str, Callable[[str], Any]] = {
    "data_range": _range,
    "clip_denoised": _boolean,
    "default_sampler": _one_of("ipndm", "dpmpp2m", "ddim", "ddpm", "euler", "heun"),
}
# Other training and sampling flags, of guided-diffusion and of projects that publish models for it.
WITHOUT_EFFECT = frozenset(
    """
    anneal_lr base_samples batch_size classifier_path classifier_scale classifier_use_fp16
    data_dir down_N dropout ema_rate eval_interval fp16_scale_growth input_pertub
    iterations log_dir log_interval lr lr_anneal_steps microbatch model_path noised num_samples
    p2_gamma p2_k range_t rescale_learned_sigmas resume_checkpoint sample_dir save_dir
    save_interval schedule_sampler timestep_respacing use_checkpoint use_ddim use_fp16 use_kl
    val_data_dir weight_decay
    distill_steps_per_iter end_scales generator global_batch_size loss_norm s_churn s_noise s_tmax
    s_tmin scale_mode start_ema start_scales target_ema_mode teacher_dropout teacher_model_path
    total_training_steps ts weight_schedule
    """.split()  # noqa: SIM905
)
PARSERS = {name: parse for name, (parse, _) in HIDDEN.items()} | VISIBLE | CLASSIFIER | SAMPLING
# What stands for a value in the command that the user is asked to complete.
PLACEHOLDERS = {
    "image_size": "PIXELS",
    "large_size": "PIXELS",
    "small_size": "PIXELS",
    "num_heads": "HEADS",
    "use_new_attention_order": "TRUE_OR_FALSE",
    "noise_schedule": "LINEAR_OR_COSINE",
    "diffusion_steps": "STEPS",
    "rescale_timesteps": "TRUE_OR_FALSE",
    "predict_xstart": "TRUE_OR_FALSE",
    "sigma_small": "TRUE_OR_FALSE",
    "training_mode": "EDM_OR_CONSISTENCY_DISTILLATION_OR_CONSISTENCY_TRAINING",
}
_MAY_BE_EMPTY = ("channel_mult", "attention_resolutions")


def values_of(flags: Flags) -> dict[str, Any]:
    return {name: setting.value for name, setting in flags.items()}


def is_flag(name: str) -> bool:
    return name in PARSERS or name in WITHOUT_EFFECT


def spell(value: object) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def split_pairs(words: Sequence[str]) -> Iterator[tuple[str | None, str | None]]:
    """Names and values from `--name value` and `--name=value`. A stray word has no name."""
    pending = list(reversed(words))
    while pending:
        word = pending.pop()
        if not word.startswith("--"):
            yield None, word
        elif "=" in word:
            name, _, value = word[2:].partition("=")
            yield name, value
        else:
            yield word[2:], pending.pop() if pending and not pending[-1].startswith("--") else None


def parse_pairs(pairs: Iterable[tuple[str | None, str | None]], origin: str) -> Flags:
    """A later flag replaces an earlier one, as in guided-diffusion."""
    flags: Flags = {}
    for name, text in pairs:
        if name is None:
            raise UsageError(f"'{text}' belongs to no flag; write each flag as --name value")
        if not is_flag(name):
            remedy = suggestion(name, (f"--{flag}" for flag in (*PARSERS, *WITHOUT_EFFECT)))
            raise UsageError(f"--{name} is not a known flag; {remedy}")
        if text is None:
            raise UsageError(f"--{name} has no value; even a switch takes True or False")
        if name in _MAY_BE_EMPTY and not text.strip("[]() "):
            flags.pop(name, None)
        elif name in PARSERS:
            try:
                flags[name] = Setting(PARSERS[name](text.strip()), origin)
            except ValueError as error:
                raise UsageError(f"--{name} is '{text}'; make it {error}") from error
    return flags


def parse_flags(flags: str | Sequence[str] | Mapping[str, object], origin: str = "given") -> Flags:
    if isinstance(flags, Mapping):
        return parse_pairs(((name, spell(value)) for name, value in flags.items()), origin)
    try:
        words = shlex.split(flags.replace("\\\n", " ")) if isinstance(flags, str) else flags
    except ValueError as error:
        raise UsageError(
            f"the flags cannot be split into words ({error}); check the quotes"
        ) from error
    return parse_pairs(split_pairs(words), origin)
