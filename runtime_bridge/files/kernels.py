"""A blur's kernel, from a picture or a NumPy file."""

from pathlib import Path

import numpy as np

from runtime_bridge.binding import arguments
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.files.archives import is_array, read_array
from runtime_bridge.files.pictures import read_picture


def _of_picture(path: Path) -> Floats:
    picture = read_picture(path)
    weights: Floats = (picture.colour.mean(axis=0) + 1) / 2
    if picture.alpha is not None:  # strokes of any colour, on an empty layer
        is_black = not weights[picture.alpha > 0].any()
        return picture.alpha.astype(np.float32) * (1 if is_black else weights)
    is_white = weights > 0.9 * weights.max()
    corners = is_white[[0, 0, -1, -1], [0, -1, 0, -1]]
    if corners.sum() > 1 and is_white.mean() > 0.5 and weights.min() < 0.5 * weights.max():
        raise BridgeError(
            f"{path}: the kernel may be the dark part or the rest; draw it white on black"
        )
    return weights


def read_kernel(path: Path) -> Floats:
    try:
        return arguments.kernel(read_array(path) if is_array(path) else _of_picture(path))
    except ArgumentError as error:
        raise BridgeError(f"{path}: {error}") from error
