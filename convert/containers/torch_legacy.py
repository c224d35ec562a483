"""The stream that torch.save wrote before PyTorch 1.6: five pickles, and then the storages."""

import mmap
from collections.abc import Callable, Mapping

from convert.containers import dtypes, limits
from convert.containers.pickle_scan import Buffer
from convert.containers.storage import FileStorage, Storage, Window
from convert.containers.torch_pickle import Saved
from convert.containers.torch_tensors import StorageRecord, storage_record
from convert.containers.unpickle import Unpickled, as_text, unpickle
from convert.plumbing.errors import DamagedError, TruncatedError

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_COUNT_BYTES = 8
_HEADER_BYTES = 4096  # the magic number, the version and a few facts about the system
_LONE_HEADER_BYTES = 512


def is_legacy(head: bytes) -> bool:
    """Whether the first pickle is the magic number, in binary or, for protocol 1, in text."""
    spellings = _MAGIC_NUMBER.to_bytes(10, "little"), str(_MAGIC_NUMBER).encode()
    return any(spelling in head[:32] for spelling in spellings)


def _read_pickles(data: Buffer) -> tuple[Unpickled, Unpickled]:
    """The saved object, and the list of storage keys."""
    position = 0
    for _ in range(3):
        position = unpickle(data[:_HEADER_BYTES], position).end
    pickled = unpickle(data, position)
    return pickled, unpickle(data, pickled.end)


def _locate_storages(
    file: Storage, records: dict[str, StorageRecord], keys: Unpickled
) -> dict[str, Storage]:
    if not isinstance(keys.value, list) or len(keys.value) > len(records):
        raise DamagedError("the list of storages is malformed")
    storages: dict[str, Storage] = {}
    position = keys.end
    for key in keys.value:
        record = records.get(as_text(key) or "")
        if record is None or not dtypes.is_known(record.dtype):
            kind = f"has the unknown dtype {record.dtype}" if record else "is not described"
            raise DamagedError(f"a storage {kind}, so those after it cannot be found")
        size = record.count * dtypes.item_size(record.dtype)
        if position + _COUNT_BYTES + size > file.size:
            raise TruncatedError
        if int.from_bytes(file.read(position, _COUNT_BYTES).data, "little") != record.count:
            raise DamagedError(f"the storage {record.key} does not have the length it should")
        storages[record.key] = Window(file, position + _COUNT_BYTES, size)
        position += _COUNT_BYTES + size
    return storages


def finder(storages: Mapping[str, Storage]) -> Callable[[str], Storage]:
    def find_storage(key: str) -> Storage:
        if key not in storages:
            raise DamagedError(f"the storage {key} is missing")
        return storages[key]

    return find_storage


def read_lone_storage(file: Storage) -> tuple[StorageRecord, Storage]:
    """Of a stream that holds one storage and nothing else."""
    pickled, keys = _read_pickles(file.read(0, min(file.size, _LONE_HEADER_BYTES)).tobytes())
    record = storage_record(pickled.value)
    return record, finder(_locate_storages(file, {record.key: record}, keys))(record.key)


def read_legacy(file: FileStorage) -> Saved:
    length = min(file.size, limits.PICKLE_BYTES + 1)
    with (
        open(file.path, "rb") as stream,
        mmap.mmap(stream.fileno(), length, access=mmap.ACCESS_READ) as data,
    ):
        pickled, keys = _read_pickles(data)
    limits.require(len(pickled.persistent_ids), 4 * limits.TENSORS, "the number of its storages")
    records = {record.key: record for record in map(storage_record, pickled.persistent_ids)}
    if not all(dtypes.is_known(record.dtype) for record in records.values()):
        Saved(pickled.value).tensors()  # to name the tensor that has such a dtype
    return Saved(pickled.value, finder(_locate_storages(file, records, keys)))
