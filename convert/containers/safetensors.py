"""The safetensors container: the length of a JSON header, the header, and the data."""

from typing import Any

from convert.containers import dtypes, json_files, limits
from convert.containers.descriptor import (
    TensorDescriptor,
    checked_counts,
    checked_shape,
    contiguous_strides,
)
from convert.containers.storage import FileStorage, Storage, Window
from convert.plumbing.errors import DamagedError, TruncatedError

_LENGTH_BYTES = 8
_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
    "C64": "complex64",
}


def is_safetensors(head: bytes) -> bool:
    return head[5:_LENGTH_BYTES] == bytes(3) and head[_LENGTH_BYTES:].lstrip().startswith(b"{")


def _describe(name: str, entry: Any, data: Storage) -> TensorDescriptor:
    limits.require(len(name), limits.NAME_LENGTH, "the length of a tensor's name")
    try:
        dtype = _DTYPES.get(entry["dtype"])
        shape = checked_shape(entry["shape"])
        start, end = checked_counts(entry["data_offsets"])
    except (TypeError, ValueError, KeyError) as error:
        raise DamagedError(f"the tensor '{name}' is malformed ({error})") from error
    if dtype is None:
        raise dtypes.unknown(name, str(entry["dtype"]))
    if end > data.size:
        raise TruncatedError
    tensor = TensorDescriptor(
        name=name,
        dtype=dtype,
        shape=shape,
        strides=contiguous_strides(shape),
        storage_key=name,
        storage=Window(data, start, end - start),
        unreadable=dtypes.opaque_kind(dtype),
    )
    if tensor.unreadable is None and tensor.nbytes != end - start:
        raise DamagedError(f"the tensor '{name}' has {end - start} bytes, not {tensor.nbytes}")
    return tensor


def read_safetensors(file: FileStorage) -> dict[str, TensorDescriptor]:
    length = int.from_bytes(file.read(0, _LENGTH_BYTES).data, "little")
    limits.require(length, limits.INDEX_BYTES, "the size in bytes of its header")
    data_start = _LENGTH_BYTES + length
    if data_start > file.size:
        raise TruncatedError
    header = json_files.parse_object(file.read(_LENGTH_BYTES, length).tobytes())
    header.pop("__metadata__", None)
    limits.require(len(header), limits.TENSORS, "the number of its tensors")
    data = Window(file, data_start, file.size - data_start)
    return {name: _describe(name, entry, data) for name, entry in header.items()}
