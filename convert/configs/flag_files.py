"""Flags as people keep them: YAML, JSON, or a snippet of shell."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from convert.architectures.flags import PARSERS, Flags, is_flag, parse_pairs, resembling, spell
from convert.configs.shell import shell_pairs
from convert.containers import json_files
from convert.plumbing.errors import ConvertError, UsageError, blaming

Pair = tuple[str | None, str | None]

MAX_BYTES = 100_000
_YAML_KEY = re.compile(r"""^\s*["']?[\w.]+["']?\s*:(\s|$)""", re.MULTILINE)
_NULLS = ("", "~", "null", "none")
# For the others, a value that was left empty is more likely a slip than a wish for the default.
_MAY_BE_NULL = ("channel_mult", "num_head_channels", "num_heads_upsample")
_DDRM_NAMES = {
    "ch": "num_channels",
    "ch_mult": "channel_mult",
    "attn_resolutions": "attention_resolutions",
    "beta_schedule": "noise_schedule",
    "num_diffusion_timesteps": "diffusion_steps",
}


def _section(document: Mapping[str, Any], name: str) -> dict[str, Any]:
    section = document.get(name)
    return dict(section) if isinstance(section, dict) else {}


def _from_ddrm(document: Mapping[str, Any]) -> dict[str, Any]:
    """DDRM's and DDNM's sections. They always give the network unscaled timesteps."""
    model = _section(document, "model")
    if "params" in model:
        raise ConvertError("this layout (model.params) is not supported; give the flags themselves")
    # With OpenAI's weights the variance type only says that their sampler drops those channels.
    variance = model.pop("var_type", None)
    if model.get("type") == "simple" and variance is not None:
        model["sigma_small"] = variance == "fixedsmall"
    size = {k: v for k, v in _section(document, "data").items() if k == "image_size"}
    values = (
        size
        | {"rescale_timesteps": False}
        | _section(document, "classifier")
        | _section(document, "diffusion")
        | model
    )
    return {_DDRM_NAMES.get(name, name): value for name, value in values.items()}


def _from_flat(document: Mapping[str, Any]) -> dict[str, Any]:
    """Only the top level counts: RePaint's data section repeats names with other meanings."""
    values = dict(document)
    if "noise_schedule" in values and "steps" in values:  # DPS's second file
        values.setdefault("diffusion_steps", values.pop("steps"))
    match values.pop("model_mean_type", None):
        case "epsilon" | "start_x" as mean:
            values["predict_xstart"] = mean == "start_x"
        case str(mean):
            raise ConvertError(
                f"model_mean_type is {mean}, which is not supported; use epsilon or start_x"
            )
    return values


def _mapping_pairs(document: object) -> Iterator[Pair]:
    if not isinstance(document, dict):
        raise ConvertError(
            "it is not a mapping of names to values; write one `name: value` on each line"
        )
    if "_class_name" in document:
        raise ConvertError(
            "this is a diffusers configuration, and the weights are not diffusers'; leave it out"
        )
    sectioned = isinstance(document.get("model"), dict)
    for key, value in (_from_ddrm if sectioned else _from_flat)(document).items():
        name = key.removeprefix("--")
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, dict | list) for item in items):
            yield name, "a nested value"
        elif (text := spell(value)).lower() not in _NULLS or name not in _MAY_BE_NULL:
            yield name, text


def _pairs(text: str) -> Iterator[Pair]:
    if text.lstrip().startswith("{"):
        return _mapping_pairs(json_files.parse_object(text.encode()))
    if not _YAML_KEY.search(text):
        return shell_pairs(text)
    try:
        # The base loader leaves every value as text, so 32,16,8 and 010 mean what flags would.
        return _mapping_pairs(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise ConvertError(f"the YAML is malformed ({cause}); correct it") from error


def _is_meant_as_flag(name: str | None) -> bool:
    """These files hold much else, but a near miss is a mistake that would change the model."""
    return name is None or is_flag(name) or resembling(name, PARSERS, 0.88) is not None


def read_flag_file(path: Path) -> Flags:
    with blaming(path):
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_BYTES + 1).replace("\N{NO-BREAK SPACE}", " ")
        except UnicodeDecodeError as error:
            raise ConvertError("it is not UTF-8 text; save it as UTF-8") from error
        if len(text) > MAX_BYTES:
            raise ConvertError(
                f"it is past the limit of {MAX_BYTES:,} characters; keep only the flags"
            )
        try:
            flags = parse_pairs((p for p in _pairs(text) if _is_meant_as_flag(p[0])), path.name)
        except UsageError as error:  # in a file, it is bad input
            raise ConvertError(error.message) from error
        if not flags:
            raise ConvertError(
                "it holds none of the model's flags; name the file that does, or leave it out"
            )
        return flags
