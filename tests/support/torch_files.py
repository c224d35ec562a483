"""Writes PyTorch's and safetensors' formats without either library."""

import io
import json
import pickle
import struct
import zipfile
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

STORAGE_CLASSES = {
    "float64": "Double",
    "float32": "Float",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "int64": "Long",
    "int32": "Int",
    "int16": "Short",
    "int8": "Char",
    "uint8": "Byte",
    "bool": "Bool",
}


@dataclass(frozen=True)
class Global:
    module: str
    name: str

    def __call__(self, *args):
        return Call(self, args)


@dataclass(eq=False)
class Call:
    function: Global
    args: tuple
    state: object = None

    def __reduce__(self):
        return self.function, self.args, self.state


@dataclass(eq=False)
class Storage:
    values: np.ndarray
    kind: str | None = None  # overrides the storage class


def view(storage, offset, shape, strides, **metadata):
    args = (storage, offset, tuple(shape), tuple(strides), False, {})
    extra = (metadata,) if metadata else ()
    dtype = storage.values.dtype.name
    if dtype in STORAGE_CLASSES:
        return Global("torch._utils", "_rebuild_tensor_v2")(*args, *extra)
    return Global("torch._utils", "_rebuild_tensor_v3")(*args, Global("torch", dtype), *extra)


def tensor(values):
    values = np.asarray(values)
    strides = [int(np.prod(values.shape[axis + 1 :])) for axis in range(values.ndim)]
    return view(Storage(values.ravel()), 0, values.shape, strides)


def tensors(arrays):
    return {name: tensor(values) for name, values in arrays.items()}


class _Pickler(pickle._Pickler):
    dispatch: ClassVar = dict(pickle._Pickler.dispatch)

    def __init__(self, file, protocol, legacy):
        super().__init__(file, protocol)
        self.keys, self.storages = {}, {}
        self.tail = (None,) if legacy else ()

    def save_stand_in(self, value):
        self.write(pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode())

    dispatch[Global] = save_stand_in

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        key = self.keys.setdefault(value, str(len(self.keys)))
        self.storages[key] = value
        kind = value.kind or STORAGE_CLASSES.get(value.values.dtype.name, "Untyped")
        count = value.values.nbytes if kind == "Untyped" else value.values.size
        return ("storage", Global("torch", f"{kind}Storage"), key, "cpu", count, *self.tail)


def pickled(value, protocol=2, legacy=False):
    """The pickle, and the storages that it refers to."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, protocol, legacy)
    pickler.dump(value)
    return stream.getvalue(), pickler.storages


def write_zip(path, records, compression=zipfile.ZIP_STORED, root="archive/"):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in records.items():
            archive.writestr(root + name, data)
    return path


def save(value, path, protocol=2, **options):
    data, storages = pickled(value, protocol)
    records = {f"data/{key}": storage.values.tobytes() for key, storage in storages.items()}
    return write_zip(path, {"data.pkl": data, **records, "version": "3\n"}, **options)


def _legacy_bytes(value, protocol):
    data, storages = pickled(value, protocol, legacy=True)
    head = [pickle.dumps(item, protocol) for item in (0x1950A86A20F9469CFC6C, 1001, {})]
    keys = sorted(storages, reverse=True)
    blobs = [
        struct.pack("<q", storages[k].values.size) + storages[k].values.tobytes() for k in keys
    ]
    return b"".join([*head, data, pickle.dumps(keys, protocol), *blobs])


def save_legacy(value, path, protocol=2):
    path.write_bytes(_legacy_bytes(value, protocol))
    return path


class _PlainPickler(_Pickler):
    def persistent_id(self, _value):
        return None

    def reducer_override(self, value):
        if not isinstance(value, Storage):
            return NotImplemented
        return Global("torch.storage", "_load_from_bytes"), (_legacy_bytes(value, 2),)


def save_plain(value, path, protocol=4):
    """As pickle.dump would."""
    with path.open("wb") as file:
        _PlainPickler(file, protocol, legacy=False).dump(value)
    return path


def save_safetensors(arrays, path):
    header, position = {"__metadata__": {"format": "pt"}}, 0
    for name, values in arrays.items():
        dtype = f"{values.dtype.kind.upper()}{8 * values.itemsize}"
        offsets = [position, position := position + values.nbytes]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    data = b"".join(values.tobytes() for values in arrays.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path
