"""The CRCs by which the runner notices damage. docs/gguf-format.md defines them."""

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from convert.networks.program import Key

KEY = "adm.checksums"
Entry = tuple[str, str, tuple[int, ...]]  # of a tensor: its name, type and shape
_TYPES = {bool: "?", int: "<u4", float: "<f4"}


def _encoded(value: Key) -> bytes:
    if isinstance(value, str):
        return value.encode() + b"\0"
    if not isinstance(value, list):
        return np.array(value, _TYPES[type(value)]).tobytes()
    if isinstance(value[0], float):
        return np.array(value, "<f8").tobytes()
    return b"".join(map(_encoded, value))


def of_header(metadata: Mapping[str, Key], tensors: Iterable[Entry]) -> int:
    keys = sorted(key for key in metadata if key.startswith("adm.") and key != KEY)
    values: list[Key] = [part for key in keys for part in (key, metadata[key])]
    for name, type_name, shape in sorted(tensors):
        values += [name, type_name, [*reversed(shape), 1, 1, 1][:4]]
    return zlib.crc32(b"".join(map(_encoded, values)))


def fill_in(path: Path, header_crc: int, tensor_crcs: Mapping[str, int]) -> None:
    """The header has zeros in their place, since it is written before the tensors."""
    with path.open("r+b") as file:
        # The key comes before all others of ours, and is followed by two types and a length.
        file.seek(file.read(1024).index(KEY.encode()) + len(KEY) + 4 + 4 + 8)
        file.write(_encoded([header_crc, *(tensor_crcs[name] for name in sorted(tensor_crcs))]))
