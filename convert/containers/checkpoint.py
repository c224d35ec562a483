"""Tells the containers apart by their content, and reads any of them."""

import gc
import os
import stat
from dataclasses import replace
from pathlib import Path

from convert.containers import (
    foreign,
    limits,
    plain_pickle,
    safetensors,
    shards,
    torch_legacy,
    torch_zip,
)
from convert.containers.descriptor import TensorDescriptor, Tensors
from convert.containers.storage import FileStorage
from convert.containers.torch_pickle import Saved
from convert.plumbing.errors import ConvertError, DamagedError, blaming

_HEAD_BYTES = 512


def read_checkpoint(path: str | os.PathLike[str]) -> Tensors:
    """Describe every tensor of a checkpoint, by name. No tensor data is read."""
    # A pickle makes objects in bulk, and the collector would pass over them again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _read(Path(path), may_be_index=True)
    finally:
        if collecting:
            gc.enable()


def _head(file: FileStorage) -> bytes:
    return file.read(0, min(_HEAD_BYTES, file.size)).tobytes()


def saved_in(file: FileStorage) -> Saved | None:
    """None if the container has no pickle."""
    head = _head(file)
    if head.startswith(torch_zip.MAGIC):
        return torch_zip.read_zip(file)
    if torch_legacy.is_legacy(head):
        return torch_legacy.read_legacy(file)
    if plain_pickle.is_pickle(head) and not safetensors.is_safetensors(head):
        return plain_pickle.read_pickle(file)
    return None


def _read(path: Path, may_be_index: bool) -> Tensors:
    with blaming(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConvertError("this is not a regular file; name a checkpoint file on disk")
        file = FileStorage(path)
        if saved := saved_in(file):
            tensors = saved.tensors()
        elif safetensors.is_safetensors(head := _head(file)):
            tensors = safetensors.read_safetensors(file)
        elif may_be_index and shards.is_json(head):
            return _read_shards(path)
        else:
            raise ConvertError(foreign.explain(head))
        readable = (tensor for tensor in tensors.values() if tensor.unreadable is None)
        limits.require_modest_expansion(sum(tensor.nbytes for tensor in readable), file.size)
        return {name: replace(tensor, path=path) for name, tensor in tensors.items()}


def _read_shards(index: Path) -> Tensors:
    homes = shards.read_index(index)
    found: dict[str, TensorDescriptor] = {}
    for shard in dict.fromkeys(homes.values()):
        for name, tensor in _read(shard, may_be_index=False).items():
            if homes.setdefault(name, shard) == shard:  # one that the index omits is kept too
                found[name] = tensor
        limits.require(len(homes), limits.TENSORS, "the number of its tensors")
    for name, shard in homes.items():
        if name not in found:
            raise DamagedError(f"the tensor '{name}' is not here, where the index puts it", shard)
    return {name: found[name] for name in homes}
