"""Files that appear whole or not at all."""

import os
import secrets
import signal
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from convert.containers.folders import CHECKPOINT_SUFFIXES
from convert.errors import ConvertError

StrPath = str | os.PathLike[str]


def _is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def check_target(target: StrPath, inputs: Iterable[StrPath]) -> None:
    """Refuse an output that would replace something which the user could not get back."""
    path = Path(target)
    with writing(target):
        if os.fspath(target).endswith(os.sep) or (path.exists() and not path.is_file()):
            raise ConvertError("the output is not a regular file; name a file to write", target)
        if not path.exists():
            os.stat(Path(os.path.realpath(target)).parent)  # now, rather than after the work
            return
        if any(path.samefile(source) for source in inputs):
            raise ConvertError("the output is the input; name another file to write", target)
        if path.suffix.lower() in CHECKPOINT_SUFFIXES and not _is_gguf(path):
            raise ConvertError("the output would replace a checkpoint; name another file", target)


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
    target: StrPath, durable: bool = False, staging: Path | None = None
) -> Iterator[Path]:
    """Give an empty file to write, which takes the target's place only if nothing goes wrong.

    A `durable` one is on the disk by then, and so outlasts a power cut. It is written beside
    the target, or in `staging`, a folder there whose owner will remove what a kill leaves behind.
    """
    final = Path(os.path.realpath(target))  # a link stays a link
    folder = final.parent if staging is None or os.path.islink(target) else staging
    partial = folder / f".{final.name[:40]}.{secrets.token_hex(4)}.part"
    try:
        with writing(target):
            partial.touch(exist_ok=False)
            yield partial
            if durable:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                partial.chmod(stat.S_IMODE(final.stat().st_mode))
            partial.replace(final)
    finally:
        with suppress(OSError):
            partial.unlink()


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def unwind_on_signals() -> None:
    """Make the signals that end a command raise Interrupted, so that partial files are removed."""
    names = [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [
        n for n in map(signal.Signals.__getitem__, names) if signal.getsignal(n) != signal.SIG_IGN
    ]

    def interrupt(number: int, _frame: FrameType | None) -> None:
        for other in numbers:  # a second signal must not cut the clean-up short
            signal.signal(other, signal.SIG_IGN)
        raise Interrupted(number)

    for number in numbers:
        signal.signal(number, interrupt)
