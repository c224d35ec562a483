"""A GGUF file as a source: its keys, and its tensors as lazy views."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from convert.containers import limits
from convert.containers.descriptor import TensorDescriptor, contiguous_strides
from convert.containers.storage import Bytes, FileStorage, Storage, Window
from convert.plumbing.errors import DamagedError, blaming

_MAGIC = b"GGUF"
_MOST_VALUES = 400_000  # in the keys; a schedule may have 100,000, and so may each program


def is_gguf(path: Path) -> bool:
    with blaming(path):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC


class Reader(gguf.GGUFReader):
    """The library's would follow a damaged length through the whole file, a number at a time."""

    values = 0

    def _get_field_parts(self, offset: int, kind: int) -> Any:
        self._count(1)
        if kind == gguf.GGUFValueType.ARRAY:
            item, length = self._get(offset, np.uint32), self._get(offset + 4, np.uint64)
            if dtype := self.gguf_scalar_to_np.get(item[0]):
                self._count(int(length[0]))
                items = self._get(offset + 12, dtype, length[0])
                return 12 + items.nbytes, [item, length, items], [2], [kind, item[0]]
        return super()._get_field_parts(offset, kind)

    def _count(self, values: int) -> None:
        self.values += values
        limits.require(self.values, _MOST_VALUES, "the number of values in its keys")


class _Decoded(Storage):
    """Values of any of ggml's types, as float32."""

    def __init__(self, data: Storage, stored: gguf.GGMLQuantizationType) -> None:
        block, self._stored_bytes = gguf.GGML_QUANT_SIZES[stored]
        self._data, self._type, self._float_bytes = data, stored, 4 * block
        self.path, self.size = data.path, data.size // self._stored_bytes * self._float_bytes

    def read(self, start: int, length: int) -> Bytes:
        first, skipped = divmod(start, self._float_bytes)
        count = -(-(skipped + length) // self._float_bytes)
        blocks = self._data.read(first * self._stored_bytes, count * self._stored_bytes)
        with np.errstate(all="ignore"):
            floats = gguf.dequantize(blocks, self._type)
        return floats.view(np.uint8)[skipped : skipped + length]

    def verify(self) -> None:
        self._data.verify()


@dataclass(frozen=True)
class StoredTensor:
    name: str
    type: str  # such as "q4_0"
    shape: tuple[int, ...]  # in NumPy's order
    data: Storage

    def as_bytes(self) -> TensorDescriptor:
        return self._view("uint8", (self.data.size,), self.data)

    def as_floats(self) -> TensorDescriptor:
        decoded = _Decoded(self.data, gguf.GGMLQuantizationType[self.type.upper()])
        return self._view("float32", self.shape, decoded)

    def _view(self, dtype: str, shape: tuple[int, ...], data: Storage) -> TensorDescriptor:
        return TensorDescriptor(
            self.name, dtype, shape, contiguous_strides(shape), path=data.path, storage=data
        )


def read_gguf(path: Path) -> tuple[dict[str, Any], list[StoredTensor]]:
    """Its keys, and its tensors. No tensor data is read."""
    with blaming(path):
        file = FileStorage(path)
        (count,) = struct.unpack("<Q", file.read(8, 8).data)
        limits.require(count, limits.TENSORS, "the number of its tensors")
        try:
            with np.errstate(all="ignore"):
                reader = Reader(path)
            keys = {name: field.contents() for name, field in reader.fields.items()}
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise DamagedError("the GGUF file is truncated or malformed") from error
        return keys, [
            StoredTensor(
                tensor.name,
                tensor.tensor_type.name.lower(),
                tuple(tensor.shape.tolist()[::-1]),
                Window(file, tensor.data_offset, tensor.n_bytes),
            )
            for tensor in reader.tensors
        ]
