"""What PyTorch's rebuild functions would make of their arguments, as descriptors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convert.containers import dtypes, limits
from convert.containers.descriptor import (
    TensorDescriptor,
    checked_counts,
    checked_shape,
    contiguous_strides,
)
from convert.containers.storage import MemoryStorage, Storage
from convert.containers.unpickle import PersistentId, Stub, as_text, origin_of
from convert.plumbing.errors import ConvertError, DamagedError

_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    **{name: name.lower() for name in ("QInt8", "QUInt8", "QInt32", "QUInt4x2", "QUInt2x4")},
}
_NUMPY_DTYPES = {
    code: np.dtype(code).name
    for code in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
}
# Classes that files create empty and then fill from their state, and those of lazy modules.
_BUILT_CLASSES = {"Parameter", "Variable", "Tensor", *(f"{name}Tensor" for name in _STORAGE_DTYPES)}
_LAZY_CLASSES = {"UninitializedParameter", "UninitializedBuffer"}
_MAX_WRAPPERS = 8


@dataclass(frozen=True)
class StorageRecord:
    key: str
    dtype: str  # the storage class's name if that is unknown
    count: int
    offset: int  # very old files have views of storages


def _sizes(value: object) -> object:
    return value.args[0] if isinstance(value, Stub) else value  # torch.Size


def _short_text(value: object) -> str:
    if not isinstance(value, str | bytes) or len(value) > limits.NAME_LENGTH:
        raise TypeError("a name is not a short string")
    return as_text(value) or ""


def storage_record(persistent_id: object) -> StorageRecord:
    try:
        if isinstance(persistent_id, Stub) and persistent_id.origin[1] == "_load_from_bytes":
            persistent_id = persistent_id.args[0]  # as plain_pickle leaves it
        if not isinstance(persistent_id, PersistentId):
            raise TypeError("a tensor has no storage")
        _, kind, key, _, count, *view = persistent_id.fields[:6]
        name = _short_text(origin_of(kind)[1])
        dtype = _STORAGE_DTYPES.get(name.lstrip("_").removesuffix("Storage"), name)
        offset = view[0][1] if view and view[0] is not None else 0
        return StorageRecord(_short_text(key), dtype, *checked_counts((count, offset)))
    except (TypeError, ValueError, LookupError) as error:
        raise DamagedError(f"a storage's description is malformed ({error})") from error


def _maker(stub: Stub) -> tuple[str, str]:
    """Protocol 1 names the class as an argument."""
    reconstructed = stub.origin[1] == "_reconstructor" and stub.args
    return origin_of(stub.args[0]) if reconstructed else stub.origin


def is_tensor(value: object) -> bool:
    if not isinstance(value, Stub):
        return False
    module, name = _maker(value)
    if module != "torch" and not module.startswith("torch."):
        return False
    return name.startswith("_rebuild_") or name in _BUILT_CLASSES or name in _LAZY_CLASSES


class TensorBuilder:
    """Describes the tensors of one pickle. `find_storage` gives the bytes for a storage's key."""

    def __init__(self, find_storage: Callable[[str], Storage | None], big_endian: bool) -> None:
        self._find_storage = find_storage
        self._big_endian = big_endian
        self._embedded: dict[int, Storage] = {}
        self._name = ""
        self._wrappers = 0

    def describe(self, name: str, stub: Stub) -> TensorDescriptor:
        self._name, self._wrappers = name, 0
        try:
            tensor = self._unwrap(stub)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise DamagedError(f"the tensor '{name}' is malformed ({error})") from error
        tensor.check_bounds()
        return tensor

    def _unwrap(self, stub: Any) -> TensorDescriptor:
        if not is_tensor(stub):
            raise TypeError("it wraps no tensor")
        function = _maker(stub)[1]
        if function in _BUILT_CLASSES and isinstance(stub.state, tuple):
            dense = len(stub.state) == 4
            return self._call("_rebuild_tensor" if dense else "_rebuild_parameter", stub.state)
        return self._call(
            "_rebuild_parameter" if function in _BUILT_CLASSES else function, stub.args
        )

    def _call(self, function: str, args: Any) -> TensorDescriptor:
        self._wrappers += 1
        if self._wrappers > _MAX_WRAPPERS or not isinstance(args, tuple):
            raise ValueError("its wrappers do not end")
        match function.removeprefix("_rebuild_"):
            case "tensor" | "tensor_v2":
                return self._dense(args[:4], None, args[6:7])
            case "tensor_v3":
                return self._dense(args[:4], self._dtype(args[6]), args[7:8])
            case "qtensor":
                return self._dense(args[:4], None, (), "quantised")
            case "parameter" | "parameter_with_state" | "parameter_v2":
                return self._unwrap(args[0])
            case "from_type" | "from_type_v2":
                return self._call(origin_of(args[0])[1], args[2])
            case "device_tensor_from_cpu_tensor":
                return self._cast(self._unwrap(args[0]), args[1])
            case "device_tensor_from_numpy" | "xla_tensor":
                return self._cast(self._from_numpy(args[0]), args[1])
            case "meta_tensor_no_storage":
                return self._listed("on the meta device", self._dtype(args[0]), args[1])
            case "sparse_tensor" | "sparse_csr_tensor":
                parts = args[1]
                values_at = 2 if is_tensor(parts[2]) else 1  # compressed layouts have two indices
                dtype = self._unwrap(parts[values_at]).dtype
                return self._listed("sparse", dtype, parts[values_at + 1])
            case "wrapper_subclass":
                return self._listed("a wrapper subclass", self._dtype(args[1]), args[2])
            case "nested_tensor":
                return self._listed("nested", self._unwrap(args[0]).dtype, ())
            case "njt":
                return self._listed("nested", self._unwrap(args[0]["values"]).dtype, ())
        if function in _LAZY_CLASSES:
            return self._listed("uninitialised", "float32", (0,))
        raise ConvertError(
            f"the tensor '{self._name}' is built by {function[:100]}, which this release does not "
            "know; save it as a plain tensor"
        )

    def _dtype(self, dtype: object) -> str:
        name = dtype if isinstance(dtype, str) else origin_of(dtype)[1]
        if not dtypes.is_known(name):
            raise dtypes.unknown(self._name, name)
        return name

    def _listed(self, kind: str, dtype: str, size: object) -> TensorDescriptor:
        shape = checked_counts(_sizes(size))
        return TensorDescriptor(self._name, dtype, shape, (0,) * len(shape), unreadable=kind)

    def _dense(
        self, view: tuple[Any, ...], dtype: str | None, metadata: Any, kind: str | None = None
    ) -> TensorDescriptor:
        persistent_id, offset, size, stride = view
        record = storage_record(persistent_id)
        dtype = dtype or self._dtype(record.dtype)
        shape, strides = checked_shape(_sizes(size)), checked_counts(_sizes(stride))
        if len(shape) != len(strides):
            raise ValueError("its shape and strides differ in length")
        negated = bool(metadata and metadata[0] and metadata[0].get("neg"))
        if negated and dtype == "bool":
            raise ValueError("it is a negated bool")
        return TensorDescriptor(
            name=self._name,
            dtype=dtype,
            shape=shape,
            strides=strides,
            offset=record.offset + checked_counts([offset])[0],
            storage_key=record.key,
            storage=self._find_storage(record.key),
            big_endian=self._big_endian,
            negated=negated,
            unreadable=kind or dtypes.opaque_kind(dtype),
        )

    def _cast(self, tensor: TensorDescriptor, target: object) -> TensorDescriptor:
        dtype = self._dtype(target)
        if dtype == tensor.dtype:
            return tensor
        if not (dtypes.is_floating(dtype) and dtypes.is_floating(tensor.dtype)):
            return self._listed(f"stored as {tensor.dtype}", dtype, tensor.shape)
        return replace(tensor, dtype=dtype, stored_dtype=tensor.stored_dtype or tensor.dtype)

    def _from_numpy(self, array: Stub) -> TensorDescriptor:
        if array.origin[1] == "_frombuffer":
            data, element, size, order = array.args
            fortran = order == "F"
        else:
            _, size, element, fortran, data = array.state
        code, shape = _short_text(element.args[0]), checked_shape(size)
        dtype = self._dtype(_NUMPY_DTYPES.get(code, code))
        return TensorDescriptor(
            name=self._name,
            dtype=dtype,
            shape=shape,
            strides=contiguous_strides(shape[::-1])[::-1] if fortran else contiguous_strides(shape),
            storage=self._embedded_storage(data),
            big_endian=as_text(element.state[1]) == ">",
            unreadable=dtypes.opaque_kind(dtype),
        )

    def _embedded_storage(self, data: Any) -> Storage:
        if isinstance(data, Stub):  # below protocol 3: _codecs.encode(text, "latin1"), or bytes()
            data = data.args[0] if data.args else b""
        if not isinstance(data, str | bytes | bytearray):
            raise TypeError("its array has no data")
        if id(data) not in self._embedded:  # shared data is copied once
            encoded = data.encode("latin-1") if isinstance(data, str) else data
            self._embedded[id(data)] = MemoryStorage(encoded)
        return self._embedded[id(data)]
