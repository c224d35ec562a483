"""From whatever names a model to its GGUF file."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import convert
from convert.plumbing.errors import MissingFlagsError
from runtime_bridge.errors import BridgeError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview  # a name, or a file's contents


def gguf_of(
    source: str | os.PathLike[str], precision: str | None = None, quiet: bool = False
) -> str:
    """A checkpoint, a folder or an hf: name is converted once, into the cache."""
    name = os.fspath(source)
    is_local = not name.startswith("hf:")
    may_convert = os.path.isdir(name) or (os.path.isfile(name) and not name.endswith(".gguf"))
    if is_local and re.fullmatch(r"[\w-]+/[\w-]+", name) and not os.path.lexists(name):
        raise BridgeError(f"{name}: there is no such file; for a model on the Hub, write hf:{name}")
    if is_local and not may_convert:
        return name  # the library will say if anything is wrong with it
    weight_type = "f32" if precision == "exact" else "f16"
    try:
        return os.fspath(convert.cached_gguf(Path(name) if is_local else name, quiet, weight_type))
    except MissingFlagsError as error:
        command = f"adm convert {shlex.quote(name)} model.gguf "
        remedy = ", or ".join(command + flags for flags in error.completions)
        raise BridgeError(f"{name}: {error.message}, and then use model.gguf: {remedy}") from error
    except convert.ConvertError as error:
        raise BridgeError(str(error)) from error


@contextmanager
def migrated(source: Source) -> Iterator[Path]:
    """A file of an older format in today's: from the cache, or else made for this one use."""
    name, made = "the model in memory", None
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        with suppress(convert.ConvertError):  # a GGUF file never needed a cache that can be written
            made = convert.cached_migration(Path(source))
    with ExitStack() as stack:
        try:
            if made is None:
                made = Path(stack.enter_context(tempfile.TemporaryDirectory()), "new.gguf")
                if not isinstance(source, str | os.PathLike):
                    (copy := made.with_name("old.gguf")).write_bytes(source)
                    source = copy
                convert.to_gguf(Path(source), made)
        except convert.ConvertError as error:
            error.path = error.path if error.path == made else name
            raise BridgeError(str(error)) from error
        except OSError as error:
            raise BridgeError(
                f"{name}: it has an older format, and no temporary copy can be made "
                f"({error.strerror}); set TMPDIR, or run `adm convert OLD.gguf NEW.gguf` once"
            ) from error
        try:
            yield made
        except BridgeError as error:
            raise type(error)(str(error).replace(os.fspath(made), name)) from error
