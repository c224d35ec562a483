"""Which pixels a mask's maker meant to have filled."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runtime_bridge.binding import arguments
from runtime_bridge.binding.arguments import bright_pixels
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.files.archives import is_array, read_array
from runtime_bridge.files.pictures import Picture, read_picture

Mask = NDArray[np.bool_]  # true where pixels are generated

_PAINT_IT = "paint the hole white, and the rest black"


def _opaque(picture: Picture) -> Mask:
    return (
        np.ones(picture.colour.shape[1:], bool) if picture.alpha is None else picture.alpha >= 128
    )


def _is_photograph(drawn: Picture, picture: Picture) -> bool:
    """A mask has few mid-tones, and those are not the picture's."""
    shown = _opaque(drawn)
    ours = drawn.colour.mean(axis=0)[shown]
    if ((ours == ours.min(initial=1)) | (ours == ours.max(initial=-1))).all():
        return False
    theirs = picture.colour.mean(axis=0)[shown]
    copied = (abs(ours - theirs) < 0.1)[abs(theirs) < 0.8]
    return bool(np.mean(abs(ours) < 0.8) > 0.5 or 2 * copied.sum() > copied.size)


def _painted(drawn: Picture, picture: Picture, inverted: bool) -> Mask:
    opaque = _opaque(drawn)
    if _is_photograph(drawn, picture):
        if opaque.all():
            raise BridgeError(
                f"{drawn.path}: it looks like a picture, not a mask; {_PAINT_IT}, or erase the "
                "hole so that it is transparent"
            )
        return opaque if inverted else ~opaque
    levels = np.where(opaque, (drawn.colour.mean(axis=0) + 1) / 2, 0)
    strokes: Mask = (bright_pixels(levels, drawn.path) != inverted) & opaque
    # One colour and transparency are strokes on an empty layer, or a sheet with the hole cut out.
    is_plain = not opaque.all() and strokes.sum() in (0, opaque.sum())
    border = np.concatenate([opaque[0], opaque[-1], opaque[:, 0], opaque[:, -1]])
    if is_plain and (not strokes.any() or border.mean() > 0.5):
        raise BridgeError(
            f"{drawn.path}: the hole may be the transparent part or the rest; {_PAINT_IT}"
        )
    return strokes


def read_mask(path: Path) -> Picture:
    if not is_array(path):
        return read_picture(path)
    array = read_array(path)
    if array.ndim < 2 or array.size != array.shape[-2] * array.shape[-1]:
        raise BridgeError(f"{path}: it is {list(array.shape)}; save one mask, as [height, width]")
    try:
        holes = arguments.mask(array.reshape(array.shape[-2:]))[0]
    except ArgumentError as error:
        raise BridgeError(f"{path}: {error}") from error
    return Picture(path, 2 * holes - 1)


def mask_from_picture(drawn: Picture, picture: Picture, inverted: bool) -> Mask:
    if drawn.size != picture.size:
        raise BridgeError(
            f"{drawn.path}: the mask is {drawn.size}, and {picture.path} is {picture.size}; give "
            "them one size"
        )
    mask = _painted(drawn, picture, inverted)
    if not mask.any():
        colour = "black" if inverted else "white"
        raise BridgeError(
            f"{drawn.path}: the mask has no {colour} pixel, so nothing would be filled; paint the "
            f"hole {colour}"
        )
    return mask


def transparent_pixels(picture: Picture) -> Mask:
    if (opaque := _opaque(picture)).all():
        raise BridgeError(f"{picture.path}: it has no transparent pixel to fill; give a --mask")
    return ~opaque
