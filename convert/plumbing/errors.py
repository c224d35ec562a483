"""The refusals. Each message gives the file, the cause and the remedy."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class ConvertError(Exception):
    """The base of every refusal. `path` is the file at fault, where there is one."""

    def __init__(self, message: str, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.path = path

    def __str__(self) -> str:
        return self.message if self.path is None else f"{os.fspath(self.path)}: {self.message}"


class DamagedError(ConvertError):
    """A file that contradicts its own format."""

    def __str__(self) -> str:
        return f"{super().__str__()}; the file is damaged, so download or save it again"


class TruncatedError(ConvertError):
    """A file that ends before its contents do."""

    def __init__(self, message: str = "the file is truncated") -> None:
        super().__init__(message)

    def __str__(self) -> str:
        return f"{super().__str__()}, as an incomplete download is; download or copy it again"


class LimitError(ConvertError):
    """Input past one of the stated limits."""

    def __str__(self) -> str:
        remedy = "if the file is genuine, save the network's state_dict alone and convert that"
        return f"{super().__str__()}; {remedy}"


class UsageError(ConvertError):
    """An option or flag that is wrong whatever the checkpoint holds."""


class MissingFlagsError(ConvertError):
    """Flags are needed. `needed` maps each to a suggested value, or to a placeholder for one.

    `like` is a published model whose name would serve instead.
    """

    def __init__(self, message: str, needed: Mapping[str, str], like: str | None = None) -> None:
        super().__init__(message)
        self.needed = needed
        self.like = like

    @property
    def completions(self) -> list[str]:
        flags = " ".join(f"--{name} {value}" for name, value in self.needed.items())
        return [f"--like {self.like}", flags] if self.like else [flags]

    def __str__(self) -> str:
        return f"{super().__str__()}: {', or '.join(self.completions)}"


class ViewError(ConvertError, IndexError, ValueError):
    """A bad index or axis. NumPy raises IndexError for some of those, and ValueError for others."""


@contextmanager
def blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name `path` in refusals that name no file yet, and refuse what the system cannot read."""
    try:
        yield
    except ConvertError as error:
        if error.path is None:
            error.path = path
        raise
    except OSError as error:
        message = f"cannot be read ({error.strerror or error}); check the path and its permissions"
        raise ConvertError(message, path) from error
    except MemoryError as error:
        raise ConvertError("reading it ran out of memory; free some and retry", path) from error


@contextmanager
def blaming_contents(path: str | os.PathLike[str]) -> Iterator[None]:
    """The same for a file of flags. What is wrong usage on the command line is bad input there."""
    with blaming(path):
        try:
            yield
        except UsageError as error:
            raise ConvertError(error.message) from error


def some_of(names: Iterable[object], shown: int = 5) -> str:
    """Join the first few names, and count the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - shown} more" if len(texts) > shown else ""
    return ", ".join(texts[:shown]) + rest


def printable(text: str) -> str:
    """Escape what a terminal would act on, such as control characters in a tensor's name."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
