"""Reads .npy and .npz files without unpickling anything."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_bridge.errors import BridgeError

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    MemoryError,
    ValueError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


@contextmanager
def _reading(path: Path, suffix: str, saver: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BridgeError(
            f"{path}: cannot be read ({error.strerror or error}); check the path"
        ) from error
    except _DAMAGE as error:
        raise BridgeError(
            f"{path}: it is not a whole {suffix} file of numbers ({str(error)[:200]}); write it "
            f"again with numpy.{saver}"
        ) from error


def read_array(path: Path) -> NDArray[Any]:
    """It is mapped, and so read only as far as it is used."""
    with _reading(path, ".npy", "save"):
        return np.lib.format.open_memmap(path, mode="r")


def read_arrays(path: Path, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Those of the named arrays that the file holds."""
    with (
        _reading(path, ".npz", "savez"),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        return {name: np.asarray(archive[name]) for name in names if name in archive.files}


def read_only_array(path: Path) -> NDArray[Any]:
    """An .npz file's arr_0, or its only array."""
    with _reading(path, ".npz", "savez"), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    if len(names) != 1 and "arr_0" not in names:
        raise BridgeError(f"{path}: it holds {len(names)} arrays; save just one, or name it arr_0")
    name = "arr_0" if "arr_0" in names else names[0]
    return read_arrays(path, [name])[name]


def read_layout(path: Path) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    """Each array's shape and type, without its data. Empty for any other kind of file."""
    layout = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    np.lib.format.read_magic(member)
                    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                layout[name.removesuffix(".npy")] = shape, dtype
    except _DAMAGE:
        return {}
    return layout
