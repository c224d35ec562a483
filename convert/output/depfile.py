"""A rule that tells Make, Ninja or CMake which files a conversion read."""

import os
import re
from collections.abc import Sequence

from convert.errors import ConvertError
from convert.output.atomic import StrPath, check_target, replacing


def _escaped(path: str) -> str:
    if "\n" in path or "\r" in path:
        raise ConvertError("a depfile cannot name a path with a line break; rename it", path)
    # Not a colon: CMake 3.25 would hand Ninja the backslash as part of the name.
    return re.sub(r"(\\*)([ \t#])", r"\1\1\\\2", path).replace("$", "$$")


def write_depfile(path: StrPath, target: str, inputs: Sequence[str]) -> None:
    check_target(path, [target, *inputs])
    rule = f"{_escaped(target)}: {' '.join(map(_escaped, inputs))}\n"
    with replacing(path) as partial:
        partial.write_bytes(os.fsencode(rule))
