"""Cuts a tensor into pieces in C order, in linear time whatever order it is stored in."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from convert.containers import dtypes
from convert.containers.descriptor import TensorDescriptor, contiguous_strides
from convert.containers.storage import Bytes, Storage

PIECE_ELEMENTS = 1 << 18
# Each band of a transposed tensor is scattered over its whole storage, so fewer bands read less.
BAND_ELEMENTS = 1 << 21
_DIRECT_BANDS = 2  # up to so many, reading the storage once for each is the quicker way


class _Scratch(Storage):
    """A nameless file beside the output, which stands in for a storage."""

    def __init__(self, source: TensorDescriptor, output: Path) -> None:
        self.size = source.nbytes
        self._source = source
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile(dir=output.parent)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, start: int, data: Bytes) -> None:
        self._file.seek(start)
        self._file.write(data.data)

    def read(self, start: int, length: int) -> Bytes:
        data = np.empty(length, np.uint8)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(data.data)
        return data

    def verify(self) -> None:
        self._source.verify()


def _run_length(tensor: TensorDescriptor, order: list[int]) -> int:
    """The stored values in which the first axis runs through once."""
    return math.prod(tensor.shape[axis] for axis in order[order.index(0) :])


def _regrouped(tensor: TensorDescriptor, order: list[int], output: Path) -> list[TensorDescriptor]:
    """Bands of the first axis, each of which lies in one run. `order` is the storage's."""
    stored, axis = tensor.transpose(*order), order.index(0)
    length, row = tensor.shape[0], tensor.size // tensor.shape[0]
    rows = max(1, BAND_ELEMENTS // row)
    scratch, width = _Scratch(tensor, output), dtypes.item_size(tensor.dtype)
    ends = {first: first * row * width for first in range(0, length, rows)}
    inner = math.prod(stored.shape[axis + 1 :])
    for slab in stored.chunks(BAND_ELEMENTS):  # each has the whole of the first axis
        values = slab.read().reshape(-1, length, inner)
        for first in ends:
            share = np.ascontiguousarray(values[:, first : first + rows])
            scratch.write(ends[first], share.reshape(-1).view(np.uint8))
            ends[first] += share.nbytes

    def band(first: int) -> TensorDescriptor:
        shape = (*stored.shape[:axis], min(rows, length - first), *stored.shape[axis + 1 :])
        plain = TensorDescriptor(tensor.name, tensor.dtype, shape, contiguous_strides(shape))
        view = replace(plain, offset=first * row, path=tensor.path, storage=scratch)
        return view.transpose(*map(order.index, range(tensor.ndim)))

    return [band(first) for first in ends]


def pieces_of(tensor: TensorDescriptor, output: Path) -> Iterator[TensorDescriptor]:
    """A large transposed tensor needs as much free space again, beside `output`."""
    order = sorted(
        range(tensor.ndim), key=lambda i: -abs(tensor.strides[i]) * (tensor.shape[i] > 1)
    )
    is_scattered = tensor.ndim > 1 and tensor.shape[0] > 1 and order[0] != 0
    is_large = tensor.size > _DIRECT_BANDS * BAND_ELEMENTS
    # Otherwise the storage has long runs of each band.
    if is_large and is_scattered and _run_length(tensor, order) <= BAND_ELEMENTS:
        for band in _regrouped(tensor, order, output):
            yield from [band] if band.size <= BAND_ELEMENTS else pieces_of(band[0], output)
    elif is_large and tensor.size // tensor.shape[0] > BAND_ELEMENTS:
        for row in range(tensor.shape[0]):
            yield from pieces_of(tensor[row], output)
    else:
        yield from tensor.chunks(BAND_ELEMENTS if is_scattered else PIECE_ELEMENTS)
