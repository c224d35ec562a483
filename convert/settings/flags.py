"""The flags of a conversion: the hidden settings, and all else that a training command may hold."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from convert.plumbing.errors import UsageError
from convert.plumbing.near_misses import suggestion
from convert.settings.table import HIDDEN
from convert.settings.values import Flags, Parser, Setting, boolean, numbers, one_of, spell, whole

_width = whole(1, 65536)
# What shapes reveal. These are only checked.
VISIBLE: dict[str, Parser] = {
    "num_channels": _width,
    "num_res_blocks": numbers,
    "channel_mult": numbers,
    "attention_resolutions": numbers,
    "learn_sigma": boolean,
    "class_cond": boolean,
    "resblock_updown": boolean,
    "use_scale_shift_norm": boolean,
    "in_channels": _width,
    "out_channels": _width,
}
# They apply only to a classifier, which in turn heeds no other flag but the image size: users pass
# both kinds to guided-diffusion in one command.
CLASSIFIER: dict[str, Parser] = {
    "classifier_width": _width,
    "classifier_depth": numbers,
    "classifier_attention_resolutions": numbers,
    "classifier_resblock_updown": boolean,
    "classifier_use_scale_shift_norm": boolean,
    "classifier_pool": one_of("adaptive", "attention", "spatial", "spatial_v2"),
    "classifier_num_head_channels": _width,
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
PARSERS = {name: row.parse for name, row in HIDDEN.items()} | VISIBLE | CLASSIFIER
_MAY_BE_EMPTY = ("channel_mult", "attention_resolutions")


def with_one_prediction(flags: Flags) -> Flags:
    """The forks' switches say the same as --prediction, which overrules them."""
    flags = dict(flags)
    switches = {name: flags.pop(f"predict_{name}", None) for name in ("xstart", "v")}
    if given := [(switch.value, name, switch) for name, switch in switches.items() if switch]:
        if sum(is_on for is_on, _, _ in given) > 1 and "prediction" not in flags:
            raise UsageError("--predict_xstart and --predict_v are both True; give --prediction")
        is_on, name, switch = max(given, key=lambda found: found[:2])
        flags.setdefault("prediction", replace(switch, value=name if is_on else "epsilon"))
    return flags


def is_flag(name: str) -> bool:
    return name in PARSERS or name in WITHOUT_EFFECT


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
