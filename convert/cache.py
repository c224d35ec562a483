"""Converts a source once, and again only when it changes.

An entry is NAME.SOURCE.STATE.gguf, with a record of the same stem. Both appear whole, and a source
always gives the same bytes, so processes share the folder without a lock. The folder may hold other
people's files, and only names of that form are ever removed.
"""

import hashlib
import json
import math
import os
import re
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from convert.containers import shards
from convert.containers.gguf_files import is_gguf
from convert.conversion import to_gguf
from convert.plumbing.atomic import StrPath, remove_leftovers, replacing, writing
from convert.plumbing.errors import ConvertError, blaming
from convert.plumbing.terminal import progress_bar, say
from convert.settings.files.compvis_project import project_of_run
from convert.settings.files.diffusers_folder import find_configs, find_latent_pipeline
from convert.sources import hub
from convert.sources.locate import locate_checkpoint
from convert.version import __version__

_ENTRY = re.compile(r"[\w-]*\.[0-9a-f]{12}\.[0-9a-f]{12}\.(gguf|json)")
_PARTIAL = re.compile(r"\.([\w-]*\.[0-9a-f]{12}\..*)\.\w+\.part")
_NAME_LENGTH = 26  # so that the shortened name of a partial file still shows that it is ours
_USUAL_GB = "10"
_SECONDS_TO_OPEN = 60  # that another process has, once it was given an entry's path


def cache_folder() -> Path:
    if chosen := os.environ.get("ADM_CACHE_DIR"):
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("adm-gguf", appauthor=False, opinion=False)


def _most_bytes() -> float:
    text = os.environ.get("ADM_CACHE_GB") or _USUAL_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise ConvertError(f"ADM_CACHE_GB is '{text}'; make it a number of gigabytes, such as 2.5")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _state_of(checkpoint: Path) -> str:
    files = {checkpoint, *project_of_run(checkpoint)}
    with suppress(ConvertError):  # converting will say what is wrong
        files |= {config.path for config in find_configs(checkpoint, []) if config.path}
        if pipeline := find_latent_pipeline(checkpoint):
            files |= {pipeline.index, *filter(Path.is_file, pipeline.folder.glob("*"))}
    if shards.INDEX_SUFFIX.search(checkpoint.name):
        files |= set(shards.read_index(checkpoint).values())
    found = [(file.resolve(), file.stat()) for file in sorted(files)]
    return _digest(__version__, *((f, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in found))


def _stamp(path: StrPath) -> str | None:
    """What a file keeps when it is renamed, or moved to another disk."""
    with suppress(OSError, ValueError):
        return f"{(status := os.stat(path)).st_size} {math.floor(status.st_mtime)}"
    return None


def _crc(entry: Path) -> int:
    total = 0
    with entry.open("rb") as file:
        while piece := file.read(1 << 20):
            total = zlib.crc32(piece, total)
    return total


def _record(entry: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(entry.with_suffix(".json").read_bytes()))
    return {}


def _is_sound(entry: Path) -> bool:
    with suppress(OSError, KeyError):
        return bool(_record(entry)["crc"] == _crc(entry))
    return False


def _remove(entry: Path) -> None:
    with suppress(OSError):  # Windows removes no file that is open
        entry.unlink(missing_ok=True)
        entry.with_suffix(".json").unlink()


def _entries(folder: Path) -> set[Path]:
    return {path.with_suffix(".gguf") for path in folder.glob("*") if _ENTRY.fullmatch(path.name)}


def _remove_forerunners(target: Path, stamp: str | None) -> None:
    """The entries of this source before it changed, or before it was renamed."""
    for entry in _entries(target.parent) - {target}:
        record = _record(entry)
        has_moved = record.get("stamp") == stamp != _stamp(str(record.get("checkpoint")))
        if has_moved or entry.name.split(".")[:2] == target.name.split(".")[:2]:
            _remove(entry)


def _trim(target: Path, room: float) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    found = []
    for entry in _entries(target.parent):
        with suppress(OSError):  # another process may be removing it
            files = [file.stat() for file in (entry, entry.with_suffix(".json")) if file.exists()]
            used = max((file.st_mtime for file in files), default=0)
            found.append((used, sum(file.st_size for file in files), entry))
    for used, size, entry in sorted(found, reverse=True):
        room -= size
        if room < 0 and entry != target and time.time() - used > _SECONDS_TO_OPEN:
            _remove(entry)


def _make(target: Path, checkpoint: Path, type: str | None, quiet: bool, insist: bool) -> list[str]:
    """Gives the conversion's notes."""
    with writing(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
    record = {"checkpoint": os.path.realpath(checkpoint), "stamp": _stamp(checkpoint)}
    _remove_forerunners(target, record["stamp"])
    with progress_bar(quiet, unit="B", unit_scale=True, desc="converting") as progress:
        summary = to_gguf(
            checkpoint, target, type, insist=insist, overwrite=True, progress=progress
        )
    with replacing(target.with_suffix(".json")) as partial:
        partial.write_text(json.dumps({**record, "crc": _crc(target)}))
    return summary.notes


def cached_gguf(
    source: StrPath, quiet: bool = False, type: str = "f16", *, insist: bool = False
) -> Path:
    """The source itself if it is a GGUF file, and otherwise its conversion to `type`."""
    checkpoint, notes = locate_checkpoint(source)
    return (
        checkpoint
        if is_gguf(checkpoint)
        else _cached(source, checkpoint, type, notes, quiet, insist)
    )


def cached_migration(path: StrPath) -> Path:
    """A GGUF file in today's format, with the types that it has."""
    return _cached(path, Path(path), None, [], quiet=True, insist=False)


def _cached(
    source: StrPath, checkpoint: Path, type: str | None, notes: list[str], quiet: bool, insist: bool
) -> Path:
    folder, room = cache_folder() / "models", _most_bytes()
    on_hub = isinstance(source, str) and source.startswith(hub.PREFIX)
    identity = os.fspath(source if on_hub else Path(source).resolve())
    # A link has an entry of its own, since a checkpoint's name can settle its flags.
    name = re.sub(r"[^\w-]+", "-", Path(os.path.abspath(source)).name, flags=re.ASCII)
    with blaming(checkpoint):
        state = _state_of(checkpoint)
    choices = [type, "insist"] if insist else [type]  # or it would serve those who do not insist
    target = folder / f"{name[:_NAME_LENGTH]}.{_digest(identity, *choices)}.{state}.gguf"
    partials = (_PARTIAL.fullmatch(path.name) for path in folder.glob(".*.part"))
    remove_leftovers(folder, [match[1] for match in partials if match])
    with suppress(OSError):  # the record's time is that of the latest use
        os.utime(target.with_suffix(".json"))
    if not _is_sound(target):
        notes += _make(target, checkpoint, type, quiet, insist)
    _trim(target, room)
    if not quiet:
        say([*(f"note: {note}" for note in notes), f"{source}, converted, is cached as {target}"])
    return target
