"""Reads .npz files without unpickling anything."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_bridge.errors import BridgeError

_DAMAGE = (ValueError, EOFError, NotImplementedError, RuntimeError, SyntaxError, TokenError)


def read_arrays(path: Path, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Those of the named arrays that the file holds."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in names if name in archive.files}
    except OSError as error:
        raise BridgeError(
            f"{path}: cannot be read ({error.strerror or error}); check the path"
        ) from error
    except (zipfile.BadZipFile, zlib.error, MemoryError, *_DAMAGE) as error:
        raise BridgeError(
            f"{path}: it is not a whole .npz file of numbers ({error}); write it again "
            "with numpy.savez"
        ) from error
