"""Files that appear whole or not at all."""

import os
import re
import secrets
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from convert.plumbing.errors import ConvertError

if sys.platform != "win32":
    import fcntl

StrPath = str | os.PathLike[str]

# adm-run names its partial files alike, so each removes what the other left.
_NAME_LENGTH = 40
_PARTIAL = re.compile(r"\.(.*)\.[0-9a-f]{8}\.part", re.DOTALL)


def _lock(file: BinaryIO) -> None:
    """A lock ends with its process. Windows needs none, since it removes no file that is open."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _shortened(name: str) -> str:
    return name.encode("ascii", "ignore")[:_NAME_LENGTH].decode()


@contextmanager
def writing(target: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConvertError(
            f"cannot be written ({error.strerror or error}); check that its folder exists, is "
            "writable and has enough free space",
            target,
        ) from error


@contextmanager
def replacing(
    target: StrPath, durable: bool = False, last_check: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Give an empty file to write, which takes the target's place only if nothing goes wrong.

    A `durable` one is on the disk by then, and so outlasts a power cut.
    """
    final = Path(os.path.realpath(target))  # a link stays a link
    partial = final.parent / f".{_shortened(final.name)}.{secrets.token_hex(4)}.part"
    try:
        with writing(target), partial.open("xb") as held:
            with suppress(OSError):  # without locks, nobody can take it for a leftover either
                _lock(held)
            yield partial
            if durable:
                os.fsync(held.fileno())
            if sys.platform == "win32":  # which renames no file that is open
                held.close()
            with suppress(FileNotFoundError):
                partial.chmod(stat.S_IMODE(final.stat().st_mode))
            last_check()
            partial.replace(final)
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_leftovers(folder: Path, names: Iterable[str]) -> None:
    """Remove the partial files of these names that killed processes left."""
    found = {
        path: match[1]
        for path in folder.glob(".*.part")
        if (match := _PARTIAL.fullmatch(path.name))
    }
    ours = set(found.values()).intersection(map(_shortened, names)) if found else set()
    for path in (path for path, name in found.items() if name in ours):
        with suppress(OSError):
            with path.open("r+b") as file:
                _lock(file)
            path.unlink()
