"""Converts a source once, and again only when it changes."""

import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from convert.configs.diffusers_folder import find_configs
from convert.containers import shards
from convert.containers.gguf_files import is_gguf
from convert.conversion import to_gguf
from convert.plumbing.atomic import StrPath, writing
from convert.plumbing.errors import ConvertError, blaming
from convert.plumbing.terminal import progress_bar, say
from convert.sources import hub
from convert.sources.locate import locate_checkpoint
from convert.version import __version__


def cache_folder() -> Path:
    if chosen := os.environ.get("ADM_CACHE_DIR"):
        return Path(chosen).expanduser()
    variable, usual = {
        "win32": ("LOCALAPPDATA", "AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", ".cache"))
    return Path(os.environ.get(variable) or Path.home() / usual, "adm-gguf")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _state_of(checkpoint: Path) -> str:
    files = {checkpoint}
    with suppress(ConvertError):  # converting will say what is wrong
        files |= {config.path for config in find_configs(checkpoint, []) if config.path}
    if shards.INDEX_SUFFIX.search(checkpoint.name):
        files |= set(shards.read_index(checkpoint).values())
    found = [(file.resolve(), file.stat()) for file in sorted(files)]
    return _digest(__version__, *((f, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in found))


def cached_gguf(source: StrPath, quiet: bool = False, type: str = "f16") -> Path:
    """The source itself if it is a GGUF file, and otherwise its conversion to `type`."""
    checkpoint, notes = locate_checkpoint(source)
    if is_gguf(checkpoint):
        return checkpoint
    on_hub = isinstance(source, str) and source.startswith(hub.PREFIX)
    identity = os.fspath(source if on_hub else Path(source).resolve())
    stem = re.sub(r"[^\w-]+", "-", Path(identity).name, flags=re.ASCII)[:40]
    folder, prefix = cache_folder() / "models", f"{stem}.{_digest(identity, type)}."
    with blaming(checkpoint):
        target = folder / f"{prefix}{_state_of(checkpoint)}.gguf"
    if not target.exists():
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        with progress_bar(quiet, unit="B", unit_scale=True, desc="converting") as progress:
            notes += to_gguf(checkpoint, target, type, progress=progress).notes
        for outdated in set(folder.glob(f"{prefix}*.gguf")) - {target}:
            with suppress(OSError):
                outdated.unlink()
    if not quiet:
        say([*(f"note: {note}" for note in notes), f"{source}, converted, is cached as {target}"])
    return target
