"""What the keys of a configuration file mean. One that may bear on a hidden setting is understood,
or else reported."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from convert.plumbing.near_misses import resembling
from convert.settings.files.diffusers_options import RESTRICTED, is_honoured
from convert.settings.flags import CLASSIFIER, is_flag
from convert.settings.table import HIDDEN, each
from convert.settings.values import NULLS

Scope = Literal["top", "model", "diffusion", "other"]


def _words(key: str) -> set[str]:
    return set(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", key).lower()))


_DIFFUSION_SECTIONS = _words("diffusion gaussian ddpm process noise beta betas schedule")
_MODEL_SECTIONS = _words("model unet net network denoiser backbone arch architecture")
_WRAPPERS = _words("params args kwargs init config cfg flags settings options scheduler")


@dataclass(frozen=True)
class Entry:
    sections: tuple[str, ...]
    key: str
    text: str | None

    def __str__(self) -> str:
        return f"{'.'.join((*self.sections, self.key))} is '{(self.text or '')[:60]}'"

    @property
    def scope(self) -> Scope:
        words = _words(" ".join(self.sections)) - _WRAPPERS
        if not words <= _DIFFUSION_SECTIONS | _MODEL_SECTIONS:
            return "other"
        return "diffusion" if words & _DIFFUSION_SECTIONS else "model" if words else "top"


_SYNONYMS = each(
    {
        "num_channels": "ch model_channels",
        "channel_mult": "ch_mult",
        "attention_resolutions": "attn_resolutions",
        **{row.flag: f"{row.names} {row.option}" for row in HIDDEN.values()},
    }
)
del _SYNONYMS["sample_size"]  # it may also count the pictures of a sample
_UNET2D = ("block_out_channels", "down_block_types", "layers_per_block")  # but not beside these
# These mean something else elsewhere.
_SYNONYMS_IN_SCOPE: dict[Scope, dict[str, str]] = {
    "model": each({"image_size": "input_size img_size sample_size resolution"}),
    "diffusion": each(
        {
            "diffusion_steps": "steps timesteps num_steps num_timesteps n_timestep T",
            "noise_schedule": "schedule",
            "prediction": "objective",
        }
    ),
}
# For the others, a value that was left empty is more likely a slip than a wish for the default.
_MAY_BE_NULL = (
    "channel_mult",
    "num_head_channels",
    "num_heads_upsample",
    "beta_start",
    "beta_end",
    "betas",
    "attn_norm_num_groups",
    "null_class",
)

# Words in a key that we do not know, and the flag that would settle it. No flag settles "".
_TELLING_ANYWHERE = {
    "": "snr velocity v logit",
    "num_head_channels": "head",
    "num_heads": "heads nheads",
    "norm_num_groups": "groups",
    "noise_schedule": "schedule",
    "diffusion_steps": "timesteps",
    "prediction": "predict prediction objective parameterization parametrization",
}
_TELLING_IN_SECTION = {
    "": "act activation nonlinearity cosine betas alphas period shift",
    "beta_start": "linear beta",
    "norm_num_groups": "group",
    "diffusion_steps": "steps timestep",
    "prediction": "pred mean xstart x0 epsilon",
    "model_var_type": "var variance",
    "use_new_attention_order": "legacy order",
    "rescale_timesteps": "rescale",
    "image_size": "size resolution",
}
_TELLING_VALUES = each(
    {
        "": "v velocity v_prediction pred_v flow sigmoid quad sqrt scaled_linear",
        "noise_schedule": "cosine squaredcos_cap_v2",
        "prediction": "x0 xstart start_x pred_x0",
    }
)
_KINDS = _words("type kind fn dist distribution")
# Words that mark a key as one of training or sampling.
_HARMLESS = _words(
    "lr learning ema log save eval val test warmup loss weight weighting gamma batch grad gradient "
    "accumulation sampling sampler inference ddim respacing skip cut jump adam optim optimizer "
    "clip checkpoint anneal dropout kernel mask"
)


@dataclass(frozen=True)
class Unclear:
    entry: Entry
    flag: str  # that would settle it, or ""


def _flag_of(entry: Entry, siblings: set[str]) -> str | None:
    key, scope = entry.key.removeprefix("--"), entry.scope
    is_of_data = entry.sections[-1:] in (("data",), ("dataset",))
    if is_of_data and _SYNONYMS.get(key, key) == "data_range":
        return "data_range"
    if scope == "other":  # RePaint's data section repeats names with other meanings
        return key if key in CLASSIFIER else None
    if key == "betas" and (entry.text or "").count(",") < 2:  # an optimiser's
        return None
    if key == "steps" and "noise_schedule" in siblings and "diffusion_steps" not in siblings:
        return "diffusion_steps"  # as in DPS
    if key == "sample_size" and not siblings.isdisjoint(_UNET2D):
        return "image_size"
    if key == "attention_resolutions" and "model_channels" in siblings:
        return None  # the constructor counts downsampling factors, but in some forks pixels
    synonym = _SYNONYMS.get(key) or _SYNONYMS_IN_SCOPE.get(scope, {}).get(key)
    # A near miss is a mistake that would change the model, and parsing will name it.
    is_near = key != "conditional" and resembling(key, HIDDEN, 0.88)  # a common key of its own
    return synonym or (key if is_flag(key) or is_near else None)


def _suspicion(entry: Entry) -> str | None:
    """The flag that an unknown key may stand for."""
    words, text = _words(entry.key), (entry.text or "true").lower()
    if entry.key in ("normalize", "auto_normalize", "rescaled") and text == "false":
        return "data_range"
    if entry.key == "self_condition" and text == "true":  # its extra inputs are no picture's
        return ""
    if entry.scope == "other":
        flag = _SYNONYMS.get(entry.key, entry.key)
        if entry.key == "logit_transform" and text == "true":
            return ""
        flag = "prediction" if flag in ("predict_xstart", "predict_v") else flag
        is_setting = flag in HIDDEN and HIDDEN[flag].candidates
        return flag if is_setting and text not in NULLS and "," not in text else None
    if entry.key in RESTRICTED:
        return None if is_honoured(entry.key, entry.text or "") else ""
    if "noise" in words and (words == {"noise"} or words & _KINDS) and text[:1].isalpha():
        return None if text.startswith(("gauss", "normal", "true", "false", "none", "null")) else ""
    is_off = text == "false" and words.isdisjoint(("epsilon", "eps", "noise", "legacy"))
    if words & _HARMLESS or is_off or text in (*NULLS, "silu", "swish") or entry.text == "":
        return None
    tables = [_TELLING_ANYWHERE, *([_TELLING_IN_SECTION] if entry.scope != "top" else [])]
    flags = [flag for table in tables for flag, signs in table.items() if words & _words(signs)]
    if entry.scope != "top" and text in _TELLING_VALUES:
        flags.insert(0, _TELLING_VALUES[text])
    return "" if "" in flags else next(iter(flags), None)


def _is_unset(entry: Entry, flag: str) -> bool:
    is_null = str(entry.text).lower() in NULLS and entry.key != "attention_head_dim"
    return is_null and (flag in _MAY_BE_NULL or entry.key == "num_train_timesteps")


def _pair(entry: Entry, flag: str) -> tuple[str, str | None] | Unclear:
    if entry.text is None or flag not in HIDDEN:
        return flag, entry.text
    text = entry.text.strip().lower()
    if entry.key == "attention_head_dim" and text in NULLS:
        return "num_heads", "1"
    if not HIDDEN[flag].spellings:
        return flag, entry.text
    if text[:1].isalpha():
        text = text.rpartition(".")[2] or text  # it may be an enumeration's member
    text = HIDDEN[flag].spellings.get(text, text)
    if flag == "prediction" and text not in HIDDEN[flag].candidates:
        # Flow matching also calls its prediction the velocity.
        return Unclear(entry, "prediction" if text == "velocity" else "")
    if entry.key == "var_type" and text.startswith("fixed"):
        return "sigma_small", str(text == "fixed_small")
    return flag, text


def understand(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str, str | None] | Unclear]:
    """Each entry that is a flag, with the flag's name and value; and each that may be one."""
    siblings: dict[tuple[str, ...], set[str]] = {}
    for entry in entries:
        siblings.setdefault(entry.sections, set()).add(entry.key)
    # With OpenAI's weights, DDRM's variance only says that its sampler drops those channels.
    moot = "var_type" if Entry(("model",), "type", "openai") in entries else None
    flags = {entry: _flag_of(entry, siblings[entry.sections]) for entry in entries}
    for entry in entries:
        flag = flags[entry]
        if (entry.sections, entry.key) == (("data",), "image_size"):
            flag = None if "image_size" in flags.values() else "image_size"
        if entry.key == "num_diffusion_timesteps" and "rescale_timesteps" not in flags.values():
            yield entry, "rescale_timesteps", "False"  # DDIM's code, and its heirs, never rescale
        if flag is None:
            if (suspected := _suspicion(entry)) is not None:
                yield Unclear(entry, suspected)
        elif entry.key != moot and not _is_unset(entry, flag):
            pair = _pair(entry, flag)
            yield pair if isinstance(pair, Unclear) else (entry, *pair)
