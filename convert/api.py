"""The names that `convert` offers."""

from convert.cache import cached_gguf, cached_migration
from convert.containers.checkpoint import read_checkpoint
from convert.containers.descriptor import TensorDescriptor
from convert.containers.folders import find_model_candidates
from convert.containers.torch_pickle import parse_tensor_descriptors
from convert.conversion import (
    Summary,
    recognise_checkpoint,
    to_gguf,
    unless_gguf,
    with_fitted_sampler,
)
from convert.live.network import LiveNetwork
from convert.networks.diffusion import cosine_betas, linear_betas
from convert.networks.model import FORMAT_VERSION
from convert.plumbing.errors import ConvertError
from convert.reports import describe_gguf
from convert.rivals import Rivals
from convert.settings.given import Recognised
from convert.version import __version__

__all__ = [
    "FORMAT_VERSION",
    "ConvertError",
    "LiveNetwork",
    "Recognised",
    "Rivals",
    "Summary",
    "TensorDescriptor",
    "__version__",
    "cached_gguf",
    "cached_migration",
    "cosine_betas",
    "describe_gguf",
    "find_model_candidates",
    "linear_betas",
    "parse_tensor_descriptors",
    "read_checkpoint",
    "recognise_checkpoint",
    "to_gguf",
    "unless_gguf",
    "with_fitted_sampler",
]
