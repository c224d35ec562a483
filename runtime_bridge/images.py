"""Picture files to and from our layout: float32 [batch, channels, height, width], from -1 to 1."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from convert import ConvertError
from convert.plumbing.guard import Guard
from runtime_bridge.binding import arguments
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.errors import ArgumentError, BridgeError


def load_image(path: str | os.PathLike[str], channels: int = 3) -> Floats:
    """A still PNG, JPEG or WebP file as a batch of one. It is turned upright, and laid on white."""
    from runtime_bridge.files.pictures import read_picture

    return read_picture(Path(path)).on_white(channels)[None]


def save_image(images: ArrayLike, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a PNG of one image, or a grid of several. Without `overwrite` it replaces only ours."""
    from runtime_bridge.files import outputs, pictures
    from runtime_bridge.files.appearance import Appearance

    array = np.asarray(images)
    planes = arguments.planes("images", array[None] if array.ndim == 3 else array)
    pictures.require_png_channels(planes.shape[1])
    if Path(path).suffix.lower() != ".png":
        raise ArgumentError(f"{os.fspath(path)}: only PNG files are written; end the name in .png")
    if not (planes.size and np.isfinite(planes).all()):
        raise ArgumentError("the images are empty, or hold NaN or infinity; pass finite values")
    pixels = pictures.grid(pictures.to_nearest_pixels(planes))
    try:
        outputs.save_png(Guard([], overwrite), Path(path), pixels, {}, True, Appearance())
    except ConvertError as error:
        raise BridgeError(str(error).replace("--overwrite", "overwrite=True")) from error
