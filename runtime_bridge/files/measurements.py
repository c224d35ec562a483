"""What is restored, as pictures or as NumPy arrays, and the .npz file of results."""

import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path

from convert.plumbing.guard import unless_empty
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.files.archives import ARRAY_SUFFIXES, is_array, read_layout, write_archive
from runtime_bridge.files.pictures import (
    SUFFIXES,
    Picture,
    picture_files,
    read_picture,
    read_record,
)
from runtime_bridge.files.provenance import Record
from runtime_bridge.files.stacks import floats_of, read_stack


def input_files(path: Path) -> list[Path]:
    """Beside pictures, an array is more likely a kernel than an input. Results count as neither."""
    files = picture_files([path], (*SUFFIXES, *ARRAY_SUFFIXES))
    arrays = [file for file in files if is_array(file)]
    stems = {file.stem for file in arrays}

    def is_result(file: Path) -> bool:
        stem = re.sub(r"_seed_\d+$", "", file.stem)
        return bool({stem, re.sub(r"_\d{6}$", "", stem)} & stems and read_record(file))

    pictures = [file for file in files if not is_array(file)]
    if not all(map(is_result, pictures)):
        return pictures
    return [file for file in arrays if file == path or not _is_ours(file)] or files


class Inputs:
    """A file may hold very many images, so the latest stays open. `channels` are the model's."""

    def __init__(self, channels: int) -> None:
        self._stack = functools.lru_cache(1)(lambda path: read_stack(path, channels, True))

    def count(self, path: Path) -> int:
        return len(self._stack(path)) if is_array(path) else 1

    def read(self, path: Path, index: int) -> Picture:
        if not is_array(path):
            return read_picture(path)
        planes = self._stack(path)[index]
        return Picture(path, floats_of(path, planes), is_deep=planes.dtype.kind == "f")


def _is_ours(path: Path) -> bool:
    return read_layout(path).keys() == {"arr_0", "adm_settings"}


@unless_empty
def unless_our_results(path: Path) -> str | None:
    return None if _is_ours(path) else "it exists, and is not an archive of restored images"


def write_results(path: Path, count: int, images: Iterable[Floats], record: Record) -> None:
    write_archive(path, count, images, {"adm_settings": json.dumps(record)})
