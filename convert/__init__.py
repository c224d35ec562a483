"""Converts guided-diffusion checkpoints to GGUF, without PyTorch."""

from convert.containers.checkpoint import read_checkpoint
from convert.containers.descriptor import TensorDescriptor
from convert.containers.folders import find_model_candidates
from convert.containers.torch_pickle import parse_tensor_descriptors
from convert.conversion import Summary, to_gguf
from convert.errors import ConvertError

__version__ = "0.1.0"
__all__ = [
    "ConvertError",
    "Summary",
    "TensorDescriptor",
    "find_model_candidates",
    "parse_tensor_descriptors",
    "read_checkpoint",
    "to_gguf",
]
