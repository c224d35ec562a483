"""Chooses scales and levels for ggml's 4- and 5-bit blocks, with less harm than plain rounding.

A block holds 32 whole numbers from -2^(bits - 1) to 2^(bits - 1) - 1, and one f16 scale. The format
does not say how they are to be chosen.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Levels = NDArray[np.int8]

BLOCK = 32
# How far beyond the lowest level a block's largest weight is put, in levels. ggml takes 0.
_OVERSHOOTS = np.array([-1.5, -1, -0.5, 0, 0.3, 0.6, 0.9, 1.3], np.float32)
# Between the activations of two neighbouring pixels.
_CORRELATION = 0.9


def _levels(columns: Floats, inverse_scales: Floats, bits: int) -> Floats:
    levels = columns * inverse_scales
    np.rint(levels, out=levels)
    return np.clip(levels, -(1 << bits - 1), (1 << bits - 1) - 1, out=levels)


def _ratio(numerator: Floats | np.float32, denominator: Floats) -> Floats:
    usable = np.abs(denominator) > 1e-30
    return np.divide(numerator, denominator, out=np.zeros_like(denominator), where=usable)


def _round_columns(columns: Floats, bits: int) -> tuple[Floats, Floats]:
    """Each column is a block, since NumPy reduces along the first axis fastest."""
    highest, lowest = columns.max(axis=0), columns.min(axis=0)
    to_unit = _ratio(np.float32(-1), np.where(highest > -lowest, highest, lowest))
    scales, best_fit = np.zeros_like(to_unit), np.zeros_like(to_unit)
    for overshoot in _OVERSHOOTS:
        levels = _levels(columns, to_unit * ((1 << bits - 1) + overshoot), bits)
        # Least squares gives the scale for these levels. The more they explain, the less the error.
        overlap = (levels * columns).sum(axis=0)
        scale = _ratio(overlap, np.square(levels, out=levels).sum(axis=0))
        fit = scale * overlap
        scales, best_fit = np.where(fit > best_fit, scale, scales), np.maximum(fit, best_fit)
    scales = scales.astype(np.float16).astype(np.float32)
    return scales, _levels(columns, _ratio(np.float32(1), scales), bits)


def round_blocks(values: Floats, bits: int) -> tuple[Floats, Levels]:
    """Scales [blocks], and levels [blocks, 32]."""
    scales, levels = _round_columns(np.ascontiguousarray(values.reshape(-1, BLOCK).T), bits)
    return scales, levels.T.astype(np.int8, order="C")


def _error_shares() -> Floats:
    """[tap, later tap]: how much of a tap's error each later one should make up for.

    This is optimal brain quantisation (Frantar et al. 2022), with the correlation of neighbouring
    pixels standing in for measured activations. It falls off by a constant factor along each axis,
    so only the taps to the right and below take part.
    """
    along_axis = np.eye(3) - _CORRELATION * np.eye(3, k=1)
    return (np.eye(9) - np.kron(along_axis, along_axis)).astype(np.float32)


def round_filter(values: Floats, bits: int) -> tuple[Floats, Levels]:
    """As round_blocks, for [outputs, 3, 3, inputs], so that the errors of the taps cancel."""
    outputs = len(values)
    taps = values.reshape(outputs, 9, -1, BLOCK).transpose(1, 3, 0, 2).reshape(9, BLOCK, -1).copy()
    scales = np.empty_like(taps[:, 0])
    for tap, shares in enumerate(_error_shares()):
        scales[tap], levels = _round_columns(taps[tap], bits)
        error = taps[tap] - scales[tap] * levels
        for later in np.flatnonzero(shares):
            taps[later] += shares[later] * error
        taps[tap] = levels
    in_order = taps.reshape(9, BLOCK, outputs, -1).transpose(2, 0, 3, 1).astype(np.int8, order="C")
    return scales.reshape(9, outputs, -1).swapaxes(0, 1).ravel(), in_order.reshape(-1, BLOCK)
