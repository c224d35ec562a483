"""The runs of bytes that tensors are views of. All of them can be read from several threads."""

import os
import threading
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.containers import crc
from convert.plumbing.errors import ConvertError, DamagedError, blaming

Bytes = NDArray[np.uint8]
_PIECE = 1 << 20


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class Storage(ABC):
    size: int
    path: Path | None = None

    @abstractmethod
    def read(self, start: int, length: int) -> Bytes:
        """A new, writable array."""

    def verify(self) -> None:  # noqa: B027 (most containers keep no checksum)
        """Refuse the data if it fails the container's checksum."""


class MemoryStorage(Storage):
    def __init__(self, data: bytes | bytearray) -> None:
        self.size = len(data)
        self._data = data

    def read(self, start: int, length: int) -> Bytes:
        return np.frombuffer(self._data, np.uint8, length, start).copy()


class FileStorage(Storage):
    """A whole file. It is opened for each read, so descriptors hold nothing that needs closing."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self._location = path.absolute()
        self._identity = _identity(path.stat())
        self.size = self._identity[0]

    def read(self, start: int, length: int) -> Bytes:
        with blaming(self.path), open(self._location, "rb") as file:
            data = np.empty(length, np.uint8)
            file.seek(start)
            count = file.readinto(data.data)
            if _identity(os.fstat(file.fileno())) != self._identity:
                raise ConvertError("it changed while being read; retry once it is fully written")
            if count != length:
                raise DamagedError("data lies past the end of the file")
        return data


class Window(Storage):
    def __init__(self, whole: Storage, start: int, size: int) -> None:
        self.path = whole.path
        self.size = size
        self._whole = whole
        self._start = start

    def read(self, start: int, length: int) -> Bytes:
        return self._whole.read(self._start + start, length)


@dataclass
class _Cursor:
    inflater: Any  # zlib does not export its type
    consumed: int = 0
    produced: int = 0

    def copy(self) -> "_Cursor":
        return replace(self, inflater=self.inflater.copy())


class Inflated(Storage):
    """Deflated data. Decoder states are kept at intervals, so that going back is cheap."""

    def __init__(self, deflated: Storage, size: int) -> None:
        self.path = deflated.path
        self.size = size
        self._deflated = deflated
        self._interval = max(4 * _PIECE, size // 256)
        self._marks: list[_Cursor] = []  # at one interval, two intervals, ...
        self._cursor: _Cursor | None = None
        self._lock = threading.Lock()

    def read(self, start: int, length: int) -> Bytes:
        data = np.empty(length, np.uint8)
        with self._lock:
            cursor = self._nearest_cursor(start)
            while cursor.produced < start:
                self._advance(cursor, start - cursor.produced)
            while (done := cursor.produced - start) < length:
                piece = self._advance(cursor, length - done)
                data[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
            self._cursor = cursor if cursor.produced < self.size else None
        return data

    def _nearest_cursor(self, start: int) -> _Cursor:
        marks = min(start // self._interval, len(self._marks))
        if self._cursor and marks * self._interval <= self._cursor.produced <= start:
            return self._cursor
        return self._marks[marks - 1].copy() if marks else _Cursor(zlib.decompressobj(-15))

    def _advance(self, cursor: _Cursor, wanted: int) -> bytes:
        wanted = min(wanted, _PIECE, self._interval - cursor.produced % self._interval)
        offered = min(_PIECE // 4, self._deflated.size - cursor.consumed)
        deflated = self._deflated.read(cursor.consumed, offered).data
        try:
            piece: bytes = cursor.inflater.decompress(deflated, wanted)
        except zlib.error as error:
            raise DamagedError(f"compressed data is invalid ({error})", self.path) from error
        if not piece and (cursor.inflater.eof or not offered):
            raise DamagedError("compressed data ends early", self.path)
        cursor.consumed += offered - len(cursor.inflater.unconsumed_tail)
        cursor.produced += len(piece)
        if cursor.produced == (len(self._marks) + 1) * self._interval:
            self._marks.append(cursor.copy())
        return piece


class Checked(Storage):
    """Sums whatever is read, in any order, so that verify() has only the gaps left to read."""

    def __init__(self, data: Storage, expected_crc: int, name: str) -> None:
        self.path = data.path
        self.size = data.size
        self._data = data
        self._expected_crc = expected_crc
        self._name = name
        self._pieces: dict[int, tuple[int, int]] = {}  # start: length, CRC
        self._verified = False

    def read(self, start: int, length: int) -> Bytes:
        data = self._data.read(start, length)
        # Remembering the many tiny reads of a strided view would cost more than it saves.
        if not self._verified and length >= min(self.size, _PIECE // 16):
            self._pieces[start] = length, zlib.crc32(data.data)
        return data

    def verify(self) -> None:
        if self._verified:
            return
        total = position = 0
        for start, (length, piece_crc) in [
            *sorted(self._pieces.copy().items()),
            (self.size, (0, 0)),
        ]:
            if start < position:
                continue
            for at in range(position, start, _PIECE):
                total = zlib.crc32(self._data.read(at, min(_PIECE, start - at)).data, total)
            if length:
                total = crc.combine(total, piece_crc, length)
            position = start + length
        if total != self._expected_crc:
            hint = " (torch's skip_data() leaves such records)" if self._expected_crc == 0 else ""
            raise DamagedError(f"the record {self._name} fails its CRC check{hint}", self.path)
        self._verified = True
        self._pieces.clear()
