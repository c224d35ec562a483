"""An array file's images, as [count, channels, height, width]."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_bridge.binding.arguments import Floats
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.archives import read_array
from runtime_bridge.files.pictures import from_pixels


def read_stack(path: Path, channels: int, holds_pictures: bool) -> NDArray[Any]:
    """Pictures may also be bytes, be grey or coloured, and have their channels last.

    In doubt, floats are planes and bytes are pixels.
    """
    array = read_array(path)
    is_bytes = holds_pictures and array.dtype == np.uint8
    if (is_bytes or array.dtype.kind == "f") and array.ndim in (2, 3, 4) and array.size:
        orders = [array[(None,) * (4 - array.ndim)]]
        if holds_pictures and array.ndim > 2:
            orders.append(np.moveaxis(orders[0], -1, 1))
        for stack in reversed(orders) if is_bytes else orders:
            if stack.shape[1] == channels or (holds_pictures and stack.shape[1] in (1, 3)):
                return stack
    raise BridgeError(
        f"{path}: it is {array.dtype} {list(array.shape)}, and the model takes {channels} channels;"
        f" save floats {'from -1 to 1' if holds_pictures else 'scaled as in training'}, as "
        f"[{channels}, height, width] or [count, {channels}, height, width]"
    )


def floats_of(path: Path, planes: NDArray[Any]) -> Floats:
    """Of one image. Bytes come to lie from -1 to 1, and floats stay as they are."""
    if planes.dtype == np.uint8:
        return from_pixels(np.moveaxis(planes, 0, -1))
    if not float(np.abs(planes).max()) <= float(np.finfo(np.float32).max):
        raise BridgeError(f"{path}: it holds NaN or infinity; save finite values")
    return np.array(planes, np.float32, order="C")
