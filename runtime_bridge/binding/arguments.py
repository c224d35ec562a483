"""Python values as the C API takes them. ctypes alone would wrap and truncate without a word."""

import math
import operator
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime_bridge.binding.library import Images
from runtime_bridge.errors import ArgumentError

Floats = NDArray[np.float32]
MAX_INT = 2**31 - 1
MAX_SEED = 2**64 - 1


def whole(name: str, value: Any, least: int = 1, most: int = MAX_INT) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if not least <= number <= most:
        raise ArgumentError(f"{name} is {value!r}; use a whole number from {least} to {most}")
    return number


def real(name: str, value: Any, least: float, most: float) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"{name} is {value!r}; use a number") from error
    if math.isnan(number):  # in the C API, it would ask for the default
        span = f"{least:g} to {most:g}" if math.isfinite(most) else "a finite number"
        raise ArgumentError(f"{name} is {value!r}; use {span}")
    return number


def optional_whole(name: str, value: Any) -> int:
    """In the C API, 0 asks for the default."""
    return 0 if value is None else whole(name, value)


def text(name: str, value: object) -> bytes | None:
    if value is None:
        return None
    encoded = os.fsencode(value if isinstance(value, bytes | os.PathLike) else str(value))
    if b"\0" in encoded:
        raise ArgumentError(f"{name} holds a NUL character; remove it")
    return encoded


def address(array: NDArray[Any] | None) -> int | None:
    return None if array is None else array.ctypes.data


def _numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} is not an array of numbers ({error})") from error
    if array.dtype.kind not in "fiu":
        raise ArgumentError(f"{name} is of type {array.dtype}; pass real numbers")
    return array


def planes(name: str, values: ArrayLike) -> Floats:
    array = _numbers(name, values)
    if array.dtype == np.uint8:
        raise ArgumentError(f"{name} holds 8-bit pixels; pass floats, as pixels / 127.5 - 1")
    if array.ndim != 4 or max(array.shape) > MAX_INT:
        raise ArgumentError(
            f"{name} has shape {array.shape}; pass [batch, channels, height, width]"
        )
    return np.ascontiguousarray(array, np.float32)


def reals(name: str, values: ArrayLike) -> NDArray[np.float64]:
    array = _numbers(name, values)
    if array.ndim != 1 or not array.size:
        raise ArgumentError(f"{name} has shape {array.shape}; pass a list of numbers")
    return np.array(array, np.float64)


def bright_pixels(levels: NDArray[Any], name: object) -> NDArray[np.bool_]:
    """`levels` run from 0 for black to 1 for white."""
    peak = levels.max(initial=0)
    if not 0 < peak <= 0.5:
        return levels > 0.5
    if ((levels == 0) | (levels == peak)).all():  # as when 0 and 1 were saved in 8 bits
        return levels > 0
    raise ArgumentError(
        f"{name}: the mask has several dark levels and no bright one, so the hole is unclear; "
        "paint the hole white, and the rest black"
    )


def mask(values: ArrayLike) -> Floats:
    """White is 1, 255 or 65,535: the least that fits."""
    given = np.asarray(values)
    array = given.astype(np.float32) if given.dtype.kind in "biu" else given
    levels = planes("mask", array[None, None] if array.ndim == 2 else array)
    if given.dtype == bool:
        return levels
    if not np.isfinite(levels).all():
        raise ArgumentError("the mask holds NaN or infinity; pass finite values")
    peak = levels.max(initial=0)
    white = 1 if peak < 2 else 255 if peak < 510 else 65535  # resizing can overshoot
    return bright_pixels(levels / np.float32(white), "mask").astype(np.float32)


def kernel(values: ArrayLike) -> Floats:
    array = np.asarray(values)
    array = array.astype(np.float32) if array.dtype.kind in "biu" else array
    if array.ndim < 2 or math.prod(array.shape[:-2]) != 1:
        raise ArgumentError(f"the kernel has shape {array.shape}; pass [height, width]")
    return planes("the kernel", array.reshape(1, 1, *array.shape[-2:]))


def images(array: Floats | None) -> Images:
    """The array must outlive the result."""
    return Images() if array is None else Images(address(array), *array.shape)


def _broadcast(name: str, values: ArrayLike, count: int) -> NDArray[Any]:
    array = _numbers(name, values)
    if array.shape not in ((), (1,), (count,)):
        raise ArgumentError(
            f"{name} has shape {array.shape}; pass one value, or {count}: one for each image"
        )
    return np.broadcast_to(array, count)


def for_each_image(name: str, values: ArrayLike, count: int, dtype: type) -> NDArray[Any]:
    return np.ascontiguousarray(_broadcast(name, values, count), dtype)


def labels(name: str, values: ArrayLike | None, count: int) -> NDArray[np.int32] | None:
    if values is None:
        return None
    array = _broadcast(name, values, count)
    with np.errstate(invalid="ignore"):
        narrowed = np.ascontiguousarray(array, np.int32)
    if (wrong := array[narrowed != array]).size:
        raise ArgumentError(f"class {wrong[0]} is out of range; use the whole number of a class")
    return narrowed
