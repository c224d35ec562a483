"""Another program over a GGUF file's weights, made in memory. The file itself never changes."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from convert.containers.descriptor import Array
from convert.containers.gguf_files import Reader
from convert.networks.program import Key
from convert.output import checksums

Rearrangement = tuple[int, Array]  # an axis of a tensor, and the new order along it
_BEFORE_ITEMS = 8 + 4 + 4 + 8  # of an array, beside its name: a length, two types and a count


class Patcher:
    """Of a file that the runner has accepted."""

    def __init__(self, path: Path) -> None:
        self._path, reader = path, Reader(path)
        self.keys = {name: field.contents() for name, field in reader.fields.items()}
        self._offsets = {name: field.offset for name, field in reader.fields.items()}
        self._tensors = {t.name: t for t in sorted(reader.tensors, key=lambda t: t.name)}
        self.shapes = {k: tuple(t.shape.tolist()[::-1]) for k, t in self._tensors.items()}

    def patched(
        self, arrays: Mapping[str, list[float]], tensors: Mapping[str, Rearrangement]
    ) -> memoryview:
        """Only the pages that change take memory. The `arrays` keep their lengths."""
        data = np.memmap(self._path, mode="c")

        def put(offset: int, values: Array) -> None:
            data[offset : offset + values.nbytes] = np.frombuffer(values.tobytes(), np.uint8)

        def put_key(name: str, values: Array) -> None:
            put(self._offsets[name] + len(name) + _BEFORE_ITEMS, values)

        crcs = dict(zip(self._tensors, self.keys[checksums.KEY][1:], strict=True))
        for name, (axis, order) in tensors.items():
            tensor = self._tensors[name]
            if axis == 0:
                stored = tensor.data[order]
            else:  # a quantised type has its blocks along the rows
                values = gguf.dequantize(tensor.data, tensor.tensor_type).take(order, axis)
                stored = gguf.quantize(values, tensor.tensor_type)
            put(tensor.data_offset, stored)
            crcs[name] = zlib.crc32(stored.tobytes())
        for name, items in arrays.items():
            put_key(name, np.array(items, "<f8"))
        keys: dict[str, Key] = {**self.keys, **arrays}
        entries = (
            (k, t.tensor_type.name.lower(), self.shapes[k]) for k, t in self._tensors.items()
        )
        put_key(
            checksums.KEY, np.array([checksums.of_header(keys, entries), *crcs.values()], "<u4")
        )
        return data.data
