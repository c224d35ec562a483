"""The zip container, which torch.save has written since PyTorch 1.6."""

import io
import struct
import zipfile
from functools import cached_property

from convert.containers import limits
from convert.containers.storage import Bytes, Checked, FileStorage, Inflated, Storage
from convert.containers.torch_pickle import Saved
from convert.containers.unpickle import unpickle
from convert.plumbing.errors import ConvertError, DamagedError, TruncatedError, some_of

MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # magic, lengths of the name and of the extra field
_ENCRYPTED = 1


class _DirectoryReader(io.BufferedReader):
    """zipfile reads the whole directory in one call, and then parses all of it."""

    def read(self, size: int | None = -1) -> bytes:
        limits.require(size or 0, limits.INDEX_BYTES, "the size in bytes of its zip directory")
        return super().read(size)


class _Entry(Storage):
    """An entry's bytes as they lie in the file. Only its local header tells where they start."""

    def __init__(self, file: FileStorage, info: zipfile.ZipInfo) -> None:
        self.path = file.path
        self.size = info.compress_size
        self._file = file
        self._info = info

    @cached_property
    def _start(self) -> int:
        header = self._file.read(self._info.header_offset, _LOCAL_HEADER.size)
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(header.data)
        if magic != MAGIC:
            raise DamagedError(f"the record {self._info.filename} has no header", self.path)
        return int(self._info.header_offset + _LOCAL_HEADER.size + name_length + extra_length)

    def read(self, start: int, length: int) -> Bytes:
        return self._file.read(self._start + start, length)


def _read_directory(file: FileStorage) -> dict[str, zipfile.ZipInfo]:
    try:
        with _DirectoryReader(io.FileIO(file.path)) as reader, zipfile.ZipFile(reader) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
        raise TruncatedError("the zip archive is truncated or damaged") from error
    limits.require_modest_expansion(sum(info.file_size for info in entries), file.size)
    # Archivers on Windows may write backslashes, and the one on macOS adds a folder of its own.
    named = {info.filename.replace("\\", "/"): info for info in entries}
    return {name: info for name, info in named.items() if not name.startswith("__MACOSX/")}


def _find_root(names: list[str]) -> str:
    roots = [name.removesuffix("data.pkl") for name in names if f"/{name}".endswith("/data.pkl")]
    if any(f"/{name}".endswith("/constants.pkl") for name in names):
        raise ConvertError(
            "this is a TorchScript archive, which holds code; save the weights with "
            "torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE) and convert that"
        )
    if len(roots) != 1:
        raise ConvertError(
            "this zip archive is not one PyTorch checkpoint: it holds "
            f"{some_of(names) or 'nothing'}; if a checkpoint is among those, unzip it first"
        )
    return roots[0]


class _Archive:
    def __init__(self, file: FileStorage) -> None:
        self._file = file
        self._entries = _read_directory(file)
        self._root = _find_root(list(self._entries))
        # With set_crc32_options(False), torch writes zeros for every record.
        self._has_crcs = self._entries[self._root + "data.pkl"].CRC != 0
        self._records: dict[str, Storage] = {}

    def __contains__(self, name: str) -> bool:
        return self._root + name in self._entries

    def record(self, name: str) -> Storage:
        if name not in self._records:
            self._records[name] = self._open(name)
        return self._records[name]

    def contents(self, name: str) -> bytes:
        record = self.record(name)
        limits.require(record.size, limits.PICKLE_BYTES, f"the size in bytes of its {name}")
        data = record.read(0, record.size)
        record.verify()
        return data.tobytes()

    def _open(self, name: str) -> Storage:
        if name not in self:
            raise DamagedError(f"the storage {name} is missing from the archive")
        info = self._entries[self._root + name]
        stored = info.compress_type == zipfile.ZIP_STORED
        if info.flag_bits & _ENCRYPTED or not (
            stored or info.compress_type == zipfile.ZIP_DEFLATED
        ):
            raise ConvertError(
                f"the record {name} is encrypted, or compressed by another method than deflate; "
                "unpack the archive and zip it again with the default settings"
            )
        fits = 0 <= info.header_offset <= self._file.size - info.compress_size
        if not fits or (stored and info.compress_size != info.file_size):
            raise DamagedError(f"the record {name} does not fit in the archive")
        entry = _Entry(self._file, info)
        data = entry if stored else Inflated(entry, info.file_size)
        return Checked(data, info.CRC, name) if self._has_crcs else data


def read_zip(file: FileStorage) -> Saved:
    archive = _Archive(file)
    order = archive.contents("byteorder").strip() if "byteorder" in archive else b"little"
    if order not in (b"little", b"big"):
        raise DamagedError("the byte order is neither little nor big")
    pickled = unpickle(archive.contents("data.pkl"))
    return Saved(pickled.value, lambda key: archive.record(f"data/{key}"), order == b"big")
