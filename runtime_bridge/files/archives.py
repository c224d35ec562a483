"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime_bridge.errors import BridgeError

ARRAY_SUFFIXES = (".npy", ".npz")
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


def is_array(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def read_arrays(path: Path, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Those of the named arrays that the file holds."""
    with (
        _reading(path, ".npz", "savez"),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
    ):
        return {name: np.asarray(archive[name]) for name in names if name in archive.files}


def read_array(path: Path) -> NDArray[Any]:
    """An .npz file's arr_0, or its only array. An .npy file is read only as far as it is used."""
    if path.suffix.lower() == ".npy":
        with _reading(path, ".npy", "save"):
            return np.lib.format.open_memmap(path, mode="r")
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


def write_archive(
    path: Path, count: int, images: Iterable[NDArray[Any]], others: Mapping[str, ArrayLike]
) -> None:
    """arr_0 stacks the `count` images, of which only one is held at a time."""
    # ZipInfo's default date keeps equal runs equal to the byte.
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(zipfile.ZipInfo("arr_0.npy"), "w", force_zip64=True) as member:
            for index, image in enumerate(images):
                if index == 0:
                    shape = count, *image.shape
                    header = {"descr": image.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
                member.write(image.tobytes())
        for name, values in others.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.save(member, values)
