"""From whatever names a model to its GGUF file."""

import os
import re
import shlex
from pathlib import Path

from runtime_bridge.errors import BridgeError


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
    import convert  # only now, since importing it takes longer than loading a small model
    from convert.plumbing.errors import MissingFlagsError

    weight_type = "f32" if precision == "exact" else "f16"
    try:
        return os.fspath(convert.cached_gguf(Path(name) if is_local else name, quiet, weight_type))
    except MissingFlagsError as error:
        command = f"adm convert {shlex.quote(name)} model.gguf "
        remedy = ", or ".join(command + flags for flags in error.completions)
        raise BridgeError(f"{name}: {error.message}, and then use model.gguf: {remedy}") from error
    except convert.ConvertError as error:
        raise BridgeError(str(error)) from error
