"""The settings that a network's shapes hide.

The help, the readers of configurations, the questions, the summary and `adm check` all go by this.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from convert.networks.structure import Structure
from convert.settings.values import (
    Parser,
    Values,
    black_and_white,
    boolean,
    numbers,
    one_of,
    positive,
    real,
    whole,
)

MAX_IMAGE_SIZE = 8192
MAX_DIFFUSION_STEPS = 100_000

GUIDED, CONSISTENCY, DDPM, DIFFUSERS = "guided-diffusion", "consistency_models", "DDPM", "diffusers"
MONAI, PALETTE, SR3, COMPVIS = "MONAI", "Palette", "SR3", "CompVis"
_PREDICTING = (GUIDED, DDPM, DIFFUSERS, MONAI)  # the others' code knows only the noise
_STEPPED, _CONTINUOUS = (*_PREDICTING, PALETTE, SR3), (CONSISTENCY, DIFFUSERS)
_ALL = (*_STEPPED, CONSISTENCY)
_WITH_HEADS = (GUIDED, CONSISTENCY, DIFFUSERS, PALETTE)


@dataclass(frozen=True)
class Case:
    """What decides whether a model has a setting."""

    structure: Structure
    kind: str
    learns_sigma: bool
    known: Values

    @property
    def has_steps(self) -> bool:
        return self.known.get("prediction") != "flow" and "training_mode" not in self.known

    @property
    def has_rule_for_betas(self) -> bool:
        return self.has_steps and "betas" not in self.known


@dataclass(frozen=True)
class Hidden:
    flag: str
    parse: Parser
    usual: Any  # unless the family has a default of its own
    help: str
    families: tuple[str, ...] = _ALL  # that have it
    # Where people do change it, so that it takes no default unless a whole command is known.
    open_in: tuple[str, ...] = ()
    asked_with: str = ""  # seldom changed, but worth asking for whenever this other one is open
    placeholder: str = ""  # in the command that the user is asked to complete
    candidates: tuple[Any, ...] = ()  # that the weights can tell apart
    applies: Callable[[Case], bool] = lambda _: True  # whether this model has it
    matters: Callable[[Case], bool] = lambda _: True  # whether it could change the pictures
    option: str = ""  # its name in diffusers
    names: str = ""  # in other projects, with spaces between them
    spellings: Mapping[str, str] = field(default_factory=dict)  # of its values there


def each(table: Mapping[str, str]) -> dict[str, str]:
    """Turns {meaning: its names, with spaces between them} round."""
    return {name: meaning for meaning, names in table.items() for name in names.split()}


def _attends(case: Case) -> bool:
    return bool(case.structure.attentions)


def _may_have_several_heads(case: Case) -> bool:
    channels, heads = case.known.get("num_head_channels", -1), case.known.get("num_heads")
    if channels != -1:
        return any(width != channels for width in case.structure.attentions.values())
    return heads != 1 or case.known.get("num_heads_upsample", -1) > 1


def _may_be_rescaled(case: Case) -> bool:
    steps = len(case.known.get("betas", ())) or case.known.get("diffusion_steps", 1000)
    settled_by = ("noise_schedule", "diffusion_steps", "betas")
    return steps != 1000 or case.known.keys().isdisjoint(settled_by)


def _has_ends(case: Case) -> bool:
    return case.known.get("noise_schedule") != "cosine"


def _head_widths(text: str) -> int | tuple[int, ...]:
    """MONAI may have one for each level, with 0 where there is no attention."""
    widths = [width.strip() for width in text.strip("[]() ,").split(",")]
    return tuple(map(whole(0, 65536), widths)) if widths[1:] else int(_width_or_unset(widths[0]))


_size, _width, _width_or_unset = whole(1, MAX_IMAGE_SIZE), whole(1, 65536), whole(1, 65536, -1)
_beta, _SWITCH = positive("a number between 0 and 1"), (False, True)
_SCHEDULES = ("linear", "cosine", "scaled_linear", "sigmoid")
_PREDICTIONS = ("epsilon", "xstart", "v", "flow")
_MODES = ("edm", "consistency_distillation", "consistency_training")
_TASKS = ("inpainting", "uncropping", "colorization", "other")

# fmt: off
_ROWS = (
    Hidden("image_size", _size, 64, "the side of the pictures in training",
           open_in=_ALL, placeholder="PIXELS", applies=lambda c: c.kind != "upsampler",
           option="sample_size"),
    Hidden("large_size", _size, 256, "the side of an upsampler's output",
           open_in=_ALL, placeholder="PIXELS", applies=lambda c: c.kind == "upsampler"),
    Hidden("small_size", _size, 64, "the side of its input",
           open_in=_ALL, placeholder="PIXELS", applies=lambda c: c.kind == "upsampler"),
    Hidden("data_range", black_and_white, "-1,1", "black and white in training, such as 0,1",
           names="rescaled centered", spellings={"true": "-1,1", "false": "0,1"}),
    Hidden("condition", one_of("first", "last"), "last", "where a picture's channels go in",
           open_in=(*_PREDICTING, CONSISTENCY), placeholder="FIRST_OR_LAST",
           applies=lambda c: c.kind == "conditioned"),
    Hidden("palette_task", one_of(*_TASKS), None, "what a Palette model was trained to do",
           (PALETTE,), open_in=(PALETTE,), placeholder="_OR_".join(_TASKS).upper()),
    Hidden("condition_range", black_and_white, None, "its black and white, if not --data_range"),
    Hidden("null_class", whole(0, 1 << 24), None, "the class that stood for none in training"),

    Hidden("num_heads", _width, 4, "attention heads", _WITH_HEADS,
           open_in=_WITH_HEADS, placeholder="HEADS", candidates=(1, 2, 3, 4, 6, 8, 16),
           applies=lambda c: _attends(c) and c.known.get("num_head_channels", -1) == -1),
    Hidden("num_head_channels", _head_widths, -1, "in their place, the channels of each",
           (*_WITH_HEADS, MONAI), open_in=(MONAI,), placeholder="CHANNELS",
           candidates=(4, 8, 16, 32, 64, 128), applies=_attends, option="attention_head_dim"),
    Hidden("num_heads_upsample", _width_or_unset, -1, "the heads on the way up, if they differ",
           (GUIDED, CONSISTENCY, PALETTE), applies=_attends),
    Hidden("use_new_attention_order", boolean, False, "how the heads lie in the qkv layer",
           (GUIDED, PALETTE), open_in=(GUIDED,), candidates=_SWITCH, applies=_attends,
           matters=_may_have_several_heads),
    Hidden("norm_num_groups", _width, 32, "the groups of each norm",
           open_in=(SR3,), placeholder="GROUPS", candidates=(32, 16, 8, 4, 64, 2, 1),
           option="norm_num_groups",
           names="norm_groups num_groups"),
    Hidden("attn_norm_num_groups", _width, None, "those of the middle attention, if they differ",
           (DIFFUSERS,), option="attn_norm_num_groups"),
    Hidden("flip_sin_to_cos", boolean, True, "the time's cosines come before its sines",
           open_in=(DIFFUSERS,), candidates=_SWITCH, option="flip_sin_to_cos"),
    Hidden("freq_shift", real(0, 1), 0, "the shift of the time's frequencies",
           open_in=(DIFFUSERS,), candidates=(0, 1), option="freq_shift"),
    Hidden("downsample_padding", whole(0, 1), 1, "above and to the left of a strided convolution",
           open_in=(DIFFUSERS,), candidates=(0, 1), option="downsample_padding",
           applies=lambda c: any(level.downsample == "conv" for level in c.structure.levels)),
    Hidden("norm_eps", real(1e-19, 1), 1e-5, "the epsilon of each norm", (DIFFUSERS, GUIDED, MONAI),
           asked_with="flip_sin_to_cos", placeholder="EPSILON", option="norm_eps"),

    Hidden("prediction", one_of(*_PREDICTIONS), "epsilon", "what the network predicts",
           _PREDICTING, asked_with="noise_schedule", candidates=_PREDICTIONS,
           option="prediction_type", applies=lambda c: "training_mode" not in c.known,
           names="model_mean_type mean_type parameterization",
           spellings=each({"xstart": "sample start_x x0 pred_x0", "v": "v_prediction pred_v",
                           "epsilon": "epsilon eps noise pred_noise"})),
    Hidden("predict_xstart", boolean, None, "True is --prediction xstart", _PREDICTING),
    Hidden("predict_v", boolean, None, "True is --prediction v", _PREDICTING),
    Hidden("noise_schedule", one_of(*_SCHEDULES), "linear", "the rule for the betas", _STEPPED,
           open_in=(GUIDED, DIFFUSERS, MONAI, PALETTE, SR3), candidates=_SCHEDULES[:2],
           option="beta_schedule", applies=lambda c: c.has_rule_for_betas, names="schedule_name",
           spellings={"squaredcos_cap_v2": "cosine"}),
    Hidden("diffusion_steps", whole(2, MAX_DIFFUSION_STEPS), 1000, "the steps of training",
           _STEPPED, asked_with="noise_schedule", placeholder="STEPS", candidates=(1000, 4000),
           applies=lambda c: c.has_rule_for_betas, option="num_train_timesteps",
           names="num_diffusion_timesteps"),
    Hidden("beta_start", _beta, None, "the first beta, where it is not the code's own", _STEPPED,
           open_in=(PALETTE, SR3), placeholder="BETA", applies=lambda c: c.has_rule_for_betas,
           matters=_has_ends, option="beta_start"),
    Hidden("beta_end", _beta, None, "the last", _STEPPED,
           open_in=(PALETTE, SR3), placeholder="BETA", applies=lambda c: c.has_rule_for_betas,
           matters=_has_ends, option="beta_end"),
    Hidden("betas", numbers, None, "or every beta", _STEPPED, option="trained_betas"),
    Hidden("zero_terminal_snr", boolean, False, "the betas are rescaled to end in pure noise",
           _STEPPED, option="rescale_betas_zero_snr", names="enforce_zero_terminal_snr"),
    Hidden("rescale_timesteps", boolean, False, "the time runs to 1000, whatever the steps",
           (GUIDED,), open_in=(GUIDED,), candidates=_SWITCH, applies=lambda c: c.has_steps,
           matters=_may_be_rescaled),
    Hidden("sigma_small", boolean, False, "a fixed variance is the small one", _STEPPED),
    Hidden("model_var_type", one_of("learned_range", "learned", "fixed_small", "fixed_large"), None,
           "or the variance by its name", _STEPPED, option="variance_type", names="var_type",
           spellings=each({"fixed_small": "fixedsmall fixed_small_log",
                           "fixed_large": "fixedlarge fixed_large_log"})),

    Hidden("training_mode", one_of(*_MODES), None, "of a model without steps", _CONTINUOUS,
           open_in=(CONSISTENCY,), placeholder="_OR_".join(_MODES).upper()),
    Hidden("sigma_min", positive(), None, "its least noise", _CONTINUOUS),
    Hidden("sigma_max", positive(), None, "its greatest noise", _CONTINUOUS),
    Hidden("sigma_data", positive(), None, "the deviation of its data", _CONTINUOUS),
    Hidden("second_sigma", positive(), None, "the noise of a second consistency pass", _CONTINUOUS),

    Hidden("clip_denoised", boolean, None, "samplers clip their estimates", option="clip_sample"),
    Hidden("default_sampler", one_of("ipndm", "dpmpp2m", "ddim", "ddpm", "euler", "heun"), None,
           "the file's own"),
)
# fmt: on
HIDDEN = {row.flag: row for row in _ROWS}
HEAD_FLAGS = ("num_heads", "num_head_channels")  # one setting under two names
# Any family takes these, since they say nothing of the network.
SAMPLING = ("data_range", "condition_range", "null_class", "clip_denoised", "default_sampler")


def placeholder_of(row: Hidden) -> str:
    return row.placeholder or "_OR_".join(map(str, row.candidates)).upper()
