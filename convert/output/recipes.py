"""Which type each of a model's tensors is stored in."""

from convert.architectures.mapping import MappedTensor
from convert.output.encoders import BLOCK, ENCODERS

FILE_TYPES = tuple(ENCODERS)


def plain_type(shape: tuple[int, ...], file_type: str) -> str:
    """Vectors are small, and blocks must fill whole rows."""
    if len(shape) < 2 or (ENCODERS[file_type].blockwise and shape[-1] % BLOCK):
        return "f32"
    return file_type


def model_type(tensor: MappedTensor, file_type: str) -> str:
    # No later layer averages out the errors of the output layers.
    if ENCODERS[file_type].blockwise and tensor.name.startswith("output."):
        return "f32"
    return plain_type(tensor.shape, file_type)
