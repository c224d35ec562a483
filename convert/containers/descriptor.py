"""A tensor as a lazy, strided view of a storage."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import EllipsisType
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from convert.containers import dtypes, limits
from convert.containers.storage import MemoryStorage, Storage
from convert.plumbing.errors import ConvertError, DamagedError, ViewError

Array = NDArray[Any]
Index = SupportsIndex | slice | EllipsisType | None

# A view with gaps is read with them, in spans of a bounded size, unless it is nearly all gaps.
_SPAN_BYTES = 8 << 20
_CHEAP_SPAN_BYTES = 64 << 10


def checked_counts(values: object) -> tuple[int, ...]:
    """Sizes, strides or offsets from a file. Raises ValueError if they are something else."""
    if not isinstance(values, tuple | list):
        raise ValueError("its sizes are not a list")
    limits.require(len(values), limits.RANK, "the rank of a tensor")
    if not all(type(value) is int and 0 <= value < 1 << 62 for value in values):
        raise ValueError("a size, stride or offset is not a whole number in range")
    return tuple(values)


def checked_shape(values: object) -> tuple[int, ...]:
    shape = checked_counts(values)
    checked_counts([16 * math.prod(filter(None, shape))])  # NumPy refuses more, even if empty
    return shape


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class TensorDescriptor:
    """Indexing, slicing, squeezing and transposing mean what they do in NumPy, and read nothing.

    `offset` and `strides` count elements. `dtype` is PyTorch's name for the type.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    storage_key: str | None = None
    path: Path | None = None  # the file that holds it
    storage: Storage | None = field(default=None, repr=False)
    stored_dtype: str | None = field(default=None, repr=False)  # where it is not `dtype`
    big_endian: bool = field(default=False, repr=False)
    negated: bool = field(default=False, repr=False)
    unreadable: str | None = None  # what the tensor is, such as "sparse", if it has no plain values

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * dtypes.item_size(self.dtype)

    def numpy(self) -> Array:
        """The values, in a new C-ordered array. The storage's checksum is verified, once."""
        values = self.read()
        self.verify()
        return values if values.flags.c_contiguous else values.copy()

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "TensorDescriptor":
        shape, strides, offset = [], [], self.offset
        axes = iter(zip(self.shape, self.strides, strict=True))
        for item in self._one_item_per_axis(index):
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            length, stride = next(axes)
            try:
                chosen = range(length)[item]
            except (IndexError, TypeError, ValueError) as error:
                raise self._bad_view(f"{item!r} does not index an axis of {length}") from error
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
                offset += stride * chosen.start if chosen else 0
            else:
                offset += stride * chosen
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> "TensorDescriptor":
        if axis is None:
            axis = tuple(i for i, length in enumerate(self.shape) if length == 1)
        axes = self._axes(axis, self.ndim)
        if any(self.shape[i] != 1 for i in axes):
            raise self._bad_view(f"axis {axis} cannot be squeezed, since its length is not 1")
        return self[tuple(0 if i in axes else slice(None) for i in range(self.ndim))]

    def unsqueeze(self, axis: int) -> "TensorDescriptor":
        (position,) = self._axes((axis,), self.ndim + 1)
        return self[(*[slice(None)] * position, None)]

    def transpose(self, *order: int) -> "TensorDescriptor":
        axes = self._axes(order, self.ndim) if order else list(reversed(range(self.ndim)))
        if len(axes) != self.ndim:
            raise self._bad_view(f"{order} does not name each axis once")
        shape = tuple(self.shape[i] for i in axes)
        return replace(self, shape=shape, strides=tuple(self.strides[i] for i in axes))

    def chunks(self, elements: int) -> Iterator["TensorDescriptor"]:
        """Views of at most `elements` values, which together give the tensor in C order."""
        if self.size <= elements:
            yield self
        elif (rows := elements // (self.size // self.shape[0])) > 0:
            for start in range(0, self.shape[0], rows):
                yield self[start : start + rows]
        else:
            for row in range(self.shape[0]):
                yield from self[row].chunks(elements)

    def read(self) -> Array:
        """The values, in any memory order and unverified: call verify() after the last read."""
        storage = self.readable_storage()
        stored = dtypes.numpy_dtype(self.stored_dtype or self.dtype)
        values = self._read_bits(storage, np.dtype(f"u{stored.itemsize}"))
        if self.big_endian:
            values.byteswap(inplace=True)
        if stored == np.bool_:
            np.minimum(values, 1, out=values)
        values = values.view(stored).astype(dtypes.numpy_dtype(self.dtype), copy=False)
        return np.negative(values, out=values) if self.negated else values

    def verify(self) -> None:
        self.readable_storage().verify()

    def readable_storage(self) -> Storage:
        if self.unreadable is not None:
            raise ConvertError(
                f"the tensor '{self.name}' is {self.unreadable}, and only dense real tensors can "
                "be read; make it one in PyTorch and save again",
                self.path,
            )
        if self.storage is None:
            raise ConvertError(f"the tensor '{self.name}' came without data; use read_checkpoint")
        return self.storage

    def check_bounds(self) -> None:
        if self.size == 0 or self.unreadable is not None or self.storage is None:
            return
        needed = self._span().stop * dtypes.item_size(self.stored_dtype or self.dtype)
        if needed > self.storage.size:
            raise DamagedError(
                f"the storage of the tensor '{self.name}' is too short: it has "
                f"{self.storage.size:,} of {needed:,} bytes"
            )

    def _reaches(self) -> list[int]:
        return [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]

    def _span(self) -> range:
        """The elements of the storage from the first that the view touches to the last."""
        reaches = self._reaches()
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        return range(first, first + sum(map(abs, reaches)) + 1)

    def _read_bits(self, storage: Storage, word: np.dtype[Any]) -> Array:
        if self.size == 0:
            return np.empty(self.shape, word)
        if self._is_dense():
            return self._read_span(storage, word)
        values = np.empty(self.shape, word)
        self._gather(storage, values)
        return values

    def _is_dense(self) -> bool:
        """Whether the view touches each element of its span exactly once."""
        covered = 1
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride != covered:
                return False
            covered *= length
        return True

    def _read_span(self, storage: Storage, word: np.dtype[Any]) -> Array:
        span, width = self._span(), word.itemsize
        data = storage.read(span.start * width, len(span) * width)
        strides = [s * width if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        return np.ndarray(self.shape, word, data, (self.offset - span.start) * width, strides)

    def _gather(self, storage: Storage, into: Array) -> None:
        span_bytes = len(self._span()) * into.itemsize
        if span_bytes <= min(_SPAN_BYTES, max(_CHEAP_SPAN_BYTES, 8 * into.nbytes)):
            into[...] = self._read_span(storage, into.dtype)
            return
        axis = max(range(self.ndim), key=lambda i: abs(self.strides[i]) * (self.shape[i] > 1))
        for half in (slice(self.shape[axis] // 2), slice(self.shape[axis] // 2, None)):
            index = (*[slice(None)] * axis, half)
            self[index]._gather(storage, into[index])

    def _one_item_per_axis(self, index: Index | tuple[Index, ...]) -> list[Any]:
        items = list(index) if isinstance(index, tuple) else [index]
        if any(isinstance(item, bool | np.bool_) for item in items):
            raise self._bad_view("a mask cannot index lazily; call numpy() first")
        gaps = [position for position, item in enumerate(items) if item is ...]
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0 or len(gaps) > 1:
            raise self._bad_view(f"{index!r} has too many indices")
        gap = gaps[0] if gaps else len(items)
        return [*items[:gap], *[slice(None)] * spare, *items[gap + 1 :]]

    def _axes(self, axis: int | tuple[int, ...], rank: int) -> list[int]:
        try:
            given = axis if isinstance(axis, tuple) else (axis,)
            axes = [range(rank)[operator.index(i)] for i in given]
        except (IndexError, TypeError) as error:
            raise self._bad_view(f"axis {axis} is out of range") from error
        if len(set(axes)) != len(axes):
            raise self._bad_view(f"{axis} repeats an axis")
        return axes

    def _bad_view(self, cause: str) -> ViewError:
        return ViewError(f"the tensor '{self.name}' has shape {self.shape}: {cause}")


Tensors = Mapping[str, TensorDescriptor]  # by name


def in_memory(source: TensorDescriptor, values: Array) -> TensorDescriptor:
    """Values that were computed from `source`, which errors then name."""
    storage = MemoryStorage(values.astype(np.float32, copy=False).tobytes())
    strides = contiguous_strides(values.shape)
    return TensorDescriptor(
        source.name, "float32", values.shape, strides, path=source.path, storage=storage
    )
