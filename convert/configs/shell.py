"""Flags from saved shell text: assignments such as MODEL_FLAGS="...", or whole commands. None of it
is run."""

import re
import shlex
from collections.abc import Iterator

from convert.architectures.flags import is_flag, split_pairs
from convert.plumbing.errors import ConvertError

_MAX_EXPANSION = 1_000_000
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_REFERENCE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# What word processors and web pages make of quotes.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError as error:
        raise ConvertError(f"it cannot be split into words ({error}); check the quotes") from error


class _Variables:
    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.unused: dict[str, None] = {}  # in the order of assignment
        self._expanded = 0

    def expand(self, word: str) -> str:
        return _REFERENCE.sub(self._value, word)

    def assign(self, name: str, appends: bool, word: str) -> None:
        self.values[name] = (self.values.get(name, "") if appends else "") + self.expand(word)
        self.unused[name] = None

    def _value(self, reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        self.unused.pop(name, None)
        value = self.values.get(name, reference[0])
        self._expanded += len(value)
        if self._expanded > _MAX_EXPANSION:
            raise ConvertError("its variables expand without end; keep only the flags")
        return value


def _is_mistyped_flag(word: str) -> bool:
    """A flag that lost its dashes, or whose two dashes became one long one."""
    return is_flag(word.lstrip("-\u2013\u2014").partition("=")[0])


def shell_pairs(text: str) -> Iterator[tuple[str | None, str | None]]:
    variables = _Variables()
    command: list[str] = []
    for word in _words(re.sub(r"\\[ \t]*\n", " ", text.translate(_TYPOGRAPHY))):
        if assignment := _ASSIGNMENT.fullmatch(word):
            variables.assign(assignment[1], bool(assignment[2]), assignment[3].removesuffix(";"))
        else:
            command += _words(variables.expand(word)) if "$" in word else [word]
    for name in variables.unused:
        if "--" in variables.values[name] or name.endswith("FLAGS"):
            yield from split_pairs(_words(variables.values[name]))
    # A command has other words too: the interpreter, the script, redirections.
    for flag, value in split_pairs(command):
        if flag is not None or _is_mistyped_flag(value or ""):
            yield flag, value
