"""The keys in which a file says what it is and where it came from. They hold no local path."""

import getpass
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gguf
import yaml

from convert.networks.program import Key
from convert.plumbing.errors import printable
from convert.settings.files.diffusers_folder import homes_of
from convert.settings.published import EDM_NAMES, own_name, plain_name
from convert.settings.values import Flags, Setting, spell
from convert.version import __version__

# By the file's plain name: the project on GitHub, and its licence.
_PUBLISHERS = {
    r"(\d+)x\1_(diffusion|diffusion_uncond|classifier)|\d+_\d+_upsampler"
    r"|lsun_(bedroom|cat|horse|horse_nodropout)": ("openai/guided-diffusion", "mit"),
    r"(imagenet64|cifar10|lsun|upsample)_(un)?cond_\w*\d+k\w*": (
        "openai/improved-diffusion",
        "mit",
    ),
    r"(cd|ct|edm)_(imagenet64|bedroom256|cat256)(_l2|_lpips|_ema)?": (
        "openai/consistency_models",
        "mit",
    ),
    EDM_NAMES: ("NVlabs/edm", "cc-by-nc-sa-4.0"),
}
_HUB_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]+)/")
_CARD_BYTES = 1 << 16
_SETTINGS = "converter.settings."


def _model_card(checkpoint: Path) -> Path | None:
    return next(filter(Path.is_file, (home / "README.md" for home in homes_of(checkpoint))), None)


def _licence_in(card: Path | None) -> str:
    """A card on the Hub starts with YAML between two lines of dashes."""
    with suppress(OSError, ValueError, yaml.YAMLError, LookupError, TypeError, RecursionError):
        if card is not None:
            with card.open(encoding="utf-8-sig") as file:
                before, header, _ = file.read(_CARD_BYTES).split("---", 2)
            licence = yaml.load(header, yaml.BaseLoader)["license"]
            return licence if isinstance(licence, str) and not before else ""
    return ""


def _name_of(checkpoint: Path, repository: str | None) -> str:
    stem = own_name(checkpoint.stem)
    if not stem.startswith("diffusion_pytorch_model"):
        return stem
    name = repository or homes_of(checkpoint.absolute())[-1].resolve().name
    with suppress(OSError, KeyError):
        return stem if name in (getpass.getuser(), Path.home().name) else name
    return name


def about(
    checkpoint: Path, description: str, parameters: int, settings: Flags, may_be_published: bool
) -> dict[str, Key]:
    """A file's name counts as a publisher's only if its contents `may_be_published` too."""
    hub = _HUB_CACHE.search(checkpoint.absolute().as_posix())
    named = (v for k, v in _PUBLISHERS.items() if re.fullmatch(k, plain_name(checkpoint.name)))
    project, licence = next(named, ("", "")) if may_be_published else ("", "")
    url = f"https://github.com/{project}" if project else ""
    texts = {
        "general.type": "model",
        "general.name": _name_of(checkpoint, hub[2] if hub else None),
        "general.description": description,
        "general.size_label": gguf.size_label(parameters, 0, 0, 0),
        "general.license": _licence_in(_model_card(checkpoint)) or licence,
        "general.source.url": f"https://huggingface.co/{hub[1]}/{hub[2]}" if hub else url,
        "converter.version": __version__,
        "converter.source_file": checkpoint.name,
        "converter.source_revision": hub[3] if hub else "",
    }
    lists = {
        f"{_SETTINGS}name": list(settings),
        f"{_SETTINGS}value": [printable(spell(setting.value)) for setting in settings.values()],
        f"{_SETTINGS}origin": [printable(setting.origin) for setting in settings.values()],
    }
    keys: dict[str, Key] = {**{k: printable(text[:200]) for k, text in texts.items()}, **lists}
    return {key: value for key, value in keys.items() if value}


def carried_over(keys: Mapping[str, Any]) -> dict[str, Key]:
    """Of a GGUF file that is converted again: its texts, whoever added them."""

    def is_text(value: object) -> bool:
        items = value if isinstance(value, list) else [value]
        return bool(value) and all(isinstance(item, str) for item in items)

    kept = {k: v for k, v in keys.items() if is_text(v) and not k.startswith("adm.")}
    kept.pop("general.architecture", None)
    return kept | {"converter.version": __version__}


def settings_in(keys: Mapping[str, Any]) -> Flags:
    texts: dict[str, Any] = carried_over(keys)
    columns = (texts.get(_SETTINGS + part, []) for part in ("name", "value", "origin"))
    return {name: Setting(value, origin) for name, value, origin in zip(*columns, strict=False)}
