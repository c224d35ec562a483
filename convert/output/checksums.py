"""The CRCs by which the runner notices damage. docs/gguf-format.md defines them."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from convert.architectures.model import Value

KEY = "adm.checksums"
_TYPES = {bool: "?", int: "<u4", float: "<f4"}


def _encoded(value: Value) -> bytes:
    if isinstance(value, str):
        return value.encode() + b"\0"
    if not isinstance(value, list):
        return np.array(value, _TYPES[type(value)]).tobytes()
    if isinstance(value[0], float):
        return np.array(value, "<f8").tobytes()
    return b"".join(map(_encoded, value))


def of_keys(metadata: Mapping[str, Value]) -> int:
    keys = sorted(key for key in metadata if key.startswith("adm.") and key != KEY)
    return zlib.crc32(b"".join(_encoded(key) + _encoded(metadata[key]) for key in keys))


def fill_in(path: Path, metadata: Mapping[str, Value], tensor_crcs: Mapping[str, int]) -> None:
    """The header has zeros in their place, since it is written before the tensors."""
    with path.open("r+b") as file:
        # The key comes before all others of ours, and is followed by two types and a length.
        file.seek(file.read(1024).index(KEY.encode()) + len(KEY) + 4 + 4 + 8)
        file.write(
            _encoded([of_keys(metadata), *(tensor_crcs[name] for name in sorted(tensor_crcs))])
        )
