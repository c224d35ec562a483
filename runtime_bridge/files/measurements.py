"""What is restored, as pictures or as NumPy arrays, and the .npz file of results."""

import functools
import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.plumbing.guard import unless_empty
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.appearance import Appearance
from runtime_bridge.files.archives import read_array, read_layout, read_only_array
from runtime_bridge.files.pictures import (
    SUFFIXES,
    Picture,
    from_pixels,
    picture_files,
    read_picture,
    read_record,
)
from runtime_bridge.files.provenance import Record

_ARRAYS = (".npy", ".npz")


def is_array(path: Path) -> bool:
    return path.suffix.lower() in _ARRAYS


def input_files(path: Path) -> list[Path]:
    """Beside pictures, an array is more likely a kernel than an input. Results count as neither."""
    files = picture_files([path], (*SUFFIXES, *_ARRAYS))
    arrays = [file for file in files if is_array(file)]
    stems = {file.stem for file in arrays}

    def is_result(file: Path) -> bool:
        stem = re.sub(r"_seed_\d+$", "", file.stem)
        return bool({stem, re.sub(r"_\d{6}$", "", stem)} & stems and read_record(file))

    pictures = [file for file in files if not is_array(file)]
    if not all(map(is_result, pictures)):
        return pictures
    return [file for file in arrays if file == path or not _is_ours(file)] or files


def array_in(path: Path) -> NDArray[Any]:
    return read_array(path) if path.suffix.lower() == ".npy" else read_only_array(path)


@functools.lru_cache(1)
def _stack(path: Path, channels: int) -> NDArray[Any]:
    """As [count, channels, height, width]. In doubt, floats are planes and bytes are pixels."""
    array = array_in(path)
    is_bytes = array.dtype == np.uint8
    if (is_bytes or array.dtype.kind == "f") and array.ndim in (2, 3, 4) and array.size:
        planes = array[(None,) * (4 - array.ndim)]
        orders = [planes, np.moveaxis(planes, -1, 1)][: 1 if array.ndim == 2 else 2]
        for stack in reversed(orders) if is_bytes else orders:
            if stack.shape[1] in (1, 3, channels):
                return stack
    raise BridgeError(
        f"{path}: it is {array.dtype} {list(array.shape)}; save floats from -1 to 1, as "
        f"[{channels}, height, width] or [count, {channels}, height, width]"
    )


def count_images(path: Path, channels: int) -> int:
    return len(_stack(path, channels)) if is_array(path) else 1


def read_input(path: Path, index: int, channels: int) -> Picture:
    """Floats are not clipped. `channels` are the model's."""
    if not is_array(path):
        return read_picture(path)
    planes = _stack(path, channels)[index]
    if planes.dtype == np.uint8:
        return Picture(path, from_pixels(np.moveaxis(planes, 0, -1)), None, {}, Appearance())
    if not float(np.abs(planes).max()) <= float(np.finfo(np.float32).max):
        raise BridgeError(f"{path}: it holds NaN or infinity; save finite values")
    return Picture(path, np.array(planes, np.float32, order="C"), None, {}, Appearance(), True)


def _is_ours(path: Path) -> bool:
    return read_layout(path).keys() == {"arr_0", "adm_settings"}


@unless_empty
def unless_our_results(path: Path) -> str | None:
    return None if _is_ours(path) else "it exists, and is not an archive of restored images"


def write_results(
    path: Path, shape: tuple[int, ...], images: Iterable[Floats], record: Record
) -> None:
    """Only one image is held at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(zipfile.ZipInfo("arr_0.npy"), "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            for image in images:
                member.write(image.astype("<f4").tobytes())
        with archive.open(zipfile.ZipInfo("adm_settings.npy"), "w") as member:
            np.save(member, np.array(json.dumps(record)))
