"""A rule that tells Make, Ninja or CMake which files a conversion read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from convert.plumbing.atomic import StrPath
from convert.plumbing.errors import ConvertError
from convert.plumbing.guard import Guard, unless_empty

_MAX_RULE_BYTES = 1 << 24


def _escaped(path: str) -> str:
    if "\n" in path or "\r" in path:
        raise ConvertError("a depfile cannot name a path with a line break; rename it", path)
    # Not a colon: CMake 3.25 would hand Ninja the backslash as part of the name.
    return re.sub(r"(\\*)([ \t#])", r"\1\1\\\2", path).replace("$", "$$")


class Depfile:
    """It is checked when it is made, so that a refusal comes before the conversion."""

    def __init__(self, path: StrPath, target: str, inputs: Sequence[str], guard: Guard) -> None:
        if os.path.realpath(path) == os.path.realpath(target):
            raise ConvertError("the depfile is the output; name another file to write", path)
        self._path, self._guard = path, guard
        self._head = os.fsencode(f"{_escaped(target)}: ")
        self._rule = self._head + os.fsencode(f"{' '.join(map(_escaped, inputs))}\n")
        guard.claim(path, unless_empty(self._objection))

    def write(self) -> None:
        with self._guard.replacing(self._path, unless_empty(self._objection)) as partial:
            partial.write_bytes(self._rule)

    def _objection(self, path: Path) -> str | None:
        with path.open("rb") as file:
            line = file.readline(_MAX_RULE_BYTES)
            is_rule = line.startswith(self._head) or re.match(rb"[^#=]*\.gguf: ", line)
            return None if is_rule and not file.read(1) else "it exists, and is not our depfile"
