"""Converts guided-diffusion checkpoints to GGUF, without PyTorch."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from convert.plumbing.errors import ConvertError as ConvertError
from convert.version import __version__ as __version__

if TYPE_CHECKING:
    from convert.api import *  # noqa: F403
else:

    def __getattr__(name):
        """The rest is imported on first use, so that commands which convert nothing start soon."""
        is_private = name.startswith("_") and name != "__all__"
        if is_private or find_spec(f"convert.{name}"):  # `from convert import cli` asks here first
            raise AttributeError(name)
        return getattr(import_module("convert.api"), name)
