"""From the pickle inside either of PyTorch's containers to descriptors."""

from collections.abc import Callable

from convert.containers.descriptor import TensorDescriptor
from convert.containers.object_tree import named_tensors
from convert.containers.storage import Storage
from convert.containers.torch_tensors import TensorBuilder
from convert.containers.unpickle import Unpickled, unpickle


def describe_tensors(
    pickled: Unpickled, find_storage: Callable[[str], Storage | None], big_endian: bool = False
) -> dict[str, TensorDescriptor]:
    builder = TensorBuilder(find_storage, big_endian)
    tensors = named_tensors(pickled.value)
    return {name: builder.describe(name, stub) for name, stub in tensors.items()}


def parse_tensor_descriptors(pickle_bytes: bytes) -> list[TensorDescriptor]:
    """Describe the tensors in a checkpoint's `data.pkl`. They come without their data."""
    return list(describe_tensors(unpickle(bytes(pickle_bytes)), lambda _key: None).values())
