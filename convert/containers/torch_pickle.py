"""From the pickle inside any of PyTorch's containers to descriptors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convert.containers.descriptor import TensorDescriptor
from convert.containers.object_tree import named_tensors
from convert.containers.storage import Storage
from convert.containers.torch_tensors import TensorBuilder
from convert.containers.unpickle import unpickle


@dataclass(frozen=True)
class Saved:
    """The object that was saved, and where its tensors' data lies."""

    root: Any
    find_storage: Callable[[str], Storage | None] = lambda _key: None
    big_endian: bool = False

    def tensors(self) -> dict[str, TensorDescriptor]:
        builder = TensorBuilder(self.find_storage, self.big_endian)
        found = named_tensors(self.root)
        return {name: builder.describe(name, stub) for name, stub in found.items()}


def parse_tensor_descriptors(pickle_bytes: bytes) -> list[TensorDescriptor]:
    """Describe the tensors in a checkpoint's `data.pkl`. They come without their data."""
    return list(Saved(unpickle(bytes(pickle_bytes)).value).tensors().values())
