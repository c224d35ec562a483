"""What a command may replace."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

from convert.plumbing.atomic import StrPath, remove_leftovers, replacing, writing
from convert.plumbing.errors import ConvertError

# Why an existing file must stay, or None if it is what the command itself writes.
Objection = Callable[[Path], str | None]


def _identity(path: StrPath) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


class Guard:
    """`overwrite` overrules every objection, but no input is ever replaced."""

    def __init__(self, inputs: Iterable[StrPath], overwrite: bool) -> None:
        self.overwrite = overwrite
        self._inputs = set()
        for path in inputs:
            with suppress(OSError):  # reading it will say so
                self._inputs.add(_identity(path))

    def check(self, target: StrPath, objection: Objection) -> None:
        path = Path(target)
        with writing(target):
            if os.fspath(target).endswith(os.sep) or (path.exists() and not path.is_file()):
                raise ConvertError("the output is not a regular file; name a file to write", target)
            if not path.exists():
                return
            if _identity(path) in self._inputs:
                raise ConvertError("the output is the input; name another file to write", target)
            if not self.overwrite and (cause := objection(path)):
                raise ConvertError(f"{cause}; name another output, or give --overwrite", target)

    def claim(self, target: StrPath, objection: Objection) -> None:
        """Check a path that the user typed, before the work is done."""
        self.check(target, objection)
        final = Path(os.path.realpath(target))
        with writing(target):
            final.parent.stat()
        remove_leftovers(final.parent, [final.name])

    def replacing(
        self, target: StrPath, objection: Objection, durable: bool = False
    ) -> AbstractContextManager[Path]:
        """It checks again at the last moment, since a file may have appeared meanwhile."""
        return replacing(target, durable, partial(self.check, target, objection))


def unless_empty(objection: Objection) -> Objection:
    """For a path that the user typed, which may come from mktemp."""
    return lambda path: objection(path) if path.stat().st_size else None
