"""From whatever names a model to its GGUF file."""

import os
import shlex
from pathlib import Path

from runtime_bridge.errors import BridgeError


def gguf_of(source: str | os.PathLike[str], quiet: bool = False) -> str:
    """A checkpoint, a folder or an hf: name is converted once, into the cache."""
    name = os.fspath(source)
    is_local = not name.startswith("hf:")
    if (
        is_local
        and not os.path.isdir(name)
        and (name.endswith(".gguf") or not os.path.isfile(name))
    ):
        return name  # the library will say if anything is wrong with it
    import convert  # only now, since importing it takes longer than loading a small model
    from convert.plumbing.errors import MissingFlagsError

    try:
        return os.fspath(convert.cached_gguf(Path(name) if is_local else name, quiet))
    except MissingFlagsError as error:
        command = f"adm convert {shlex.quote(name)} model.gguf "
        remedy = ", or ".join(command + flags for flags in error.completions)
        raise BridgeError(f"{name}: {error.message}, and then use model.gguf: {remedy}") from error
    except convert.ConvertError as error:
        raise BridgeError(str(error)) from error
