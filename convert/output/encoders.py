"""Floats to ggml's storage types. Down to 8 bits, they are rounded exactly as ggml would.

NumPy converts to float16 one value at a time, and reduces short axes slowly. Integer operations on
the floats' bits are vectorised, and several times as fast on pieces that fit in the cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.output.rounding import BLOCK, Floats, round_blocks, round_filter

Words = NDArray[np.uint32]

_MAGNITUDE = np.uint32(0x7FFFFFFF)
_SIGN = np.uint32(0x80000000)
_F16_OVERFLOW = 65520.0  # the least magnitude that rounds to infinity


def magnitudes(values: Floats) -> Words:
    """The bits of the absolute values. As integers they keep their order, with NaN the largest."""
    return np.bitwise_and(values.view(np.uint32), _MAGNITUDE)


@cache
def _least_exponents(log_count: int) -> Words:
    """Below 2^-14, f16 is subnormal. np.maximum is vectorised for an array, not for a scalar."""
    return np.full(1 << log_count, 127 - 14, np.uint32)


def _f16(values: Floats, magnitude: Words) -> NDArray[Any]:
    # Adding 2^13 times a value's own power of two makes the FPU round it to f16's 10 bits, which
    # end up at the bottom of the sum. f16's exponent rides above them in the same addend.
    addend = magnitude >> 23
    flat = addend.ravel("K")
    np.maximum(flat, _least_exponents(flat.size.bit_length())[: flat.size], out=flat)
    addend *= (1 << 23) + (1 << 10)
    addend += (13 << 23) - (113 << 10)
    np.add(magnitude.view(np.float32), addend.view(np.float32), out=magnitude.view(np.float32))
    np.right_shift(values.view(np.uint32), 16, out=addend)
    addend &= 0x8000
    magnitude |= addend
    return magnitude.astype("<u2")


def _bf16(values: Floats, scratch: Words) -> NDArray[Any]:
    bits = values.view(np.uint32)
    np.right_shift(bits, 16, out=scratch)
    scratch &= 1  # a tie goes to the even neighbour
    scratch += 0x7FFF
    scratch += bits
    scratch >>= 16
    return scratch.astype("<u2")


def _block_peaks(magnitude: Words) -> Floats:
    flat = magnitude.reshape(-1)
    return np.maximum.reduceat(flat, np.arange(0, flat.size, BLOCK)).view(np.float32)


def _inverse(scales: Floats) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        inverse = np.float32(1) / scales
    inverse[np.isinf(inverse)] = 0
    return inverse


def _blocks(scales: Floats, payload_bytes: int) -> NDArray[np.uint8]:
    blocks = np.empty((scales.size, 2 + payload_bytes), np.uint8)
    blocks.view("<u2")[:, 0] = _f16(scales, magnitudes(scales))
    return blocks


def _q8_0(values: Floats, magnitude: Words) -> NDArray[Any]:
    scales = _block_peaks(magnitude) / np.float32(127)
    scaled = np.repeat(_inverse(scales), BLOCK)
    scaled *= values.reshape(-1)
    # Truncating after adding the float just below a half is C's roundf.
    half = np.bitwise_and(scaled.view(np.uint32), _SIGN, out=magnitude.reshape(-1))
    half |= np.nextafter(np.float32(0.5), np.float32(0)).view(np.uint32)
    scaled += half.view(np.float32)
    blocks = _blocks(scales, BLOCK)
    blocks[:, 2:] = scaled.astype(np.int8).view(np.uint8).reshape(-1, BLOCK)
    return blocks


def _few_bits(bits: int, values: Floats, is_filter: bool) -> NDArray[Any]:
    scales, levels = (round_filter if is_filter else round_blocks)(values, bits)
    codes = (levels + (1 << bits - 1)).view(np.uint8)
    half = BLOCK // 2
    blocks = _blocks(scales, BLOCK * bits // 8)
    blocks[:, -half:] = codes[:, :half] & 15 | codes[:, half:] << 4
    if bits == 5:
        blocks[:, 2:-half] = np.packbits(codes >> 4, axis=1, bitorder="little")
    return blocks


@dataclass(frozen=True)
class Encoder:
    """`encode` takes values and their magnitudes, which it may overwrite."""

    encode: Callable[[Floats, Words], NDArray[Any]]
    overflow: float  # the least magnitude that the type cannot hold
    blockwise: bool = False  # it needs its values in C order
    encode_filter: Callable[[Floats], NDArray[Any]] | None = None  # of [outputs, 3, 3, inputs]


def _few_bit_encoder(bits: int) -> Encoder:
    return Encoder(
        lambda values, _: _few_bits(bits, values, is_filter=False),
        overflow=65504.0,  # with room for the scale that the search picks
        blockwise=True,
        encode_filter=lambda values: _few_bits(bits, values, is_filter=True),
    )


ENCODERS = {
    "f32": Encoder(lambda values, _: values.astype("<f4", copy=False), np.inf),
    "f16": Encoder(_f16, _F16_OVERFLOW),
    "bf16": Encoder(_bf16, 2.0**128 - 2.0**119),
    "q8_0": Encoder(_q8_0, 127 * 65504.0, blockwise=True),
    "q5_0": _few_bit_encoder(5),
    "q4_0": _few_bit_encoder(4),
}
