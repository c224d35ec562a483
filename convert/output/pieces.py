"""Reads, checks and encodes one cache-sized piece of a tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.containers import dtypes
from convert.containers.descriptor import TensorDescriptor
from convert.networks.program import MappedTensor
from convert.output.encoders import ENCODERS, magnitudes
from convert.output.rounding import Floats
from convert.plumbing.errors import ConvertError

# The types that are written without rounding. Only --raw uses them.
EXACT_TYPES = {"f64": "<f8", "i8": "<i1", "i16": "<i2", "i32": "<i4", "i64": "<i8"}
_FLOAT_DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_NON_FINITE = (
    "holds NaN or infinity; if training diverged, convert an earlier checkpoint (--raw keeps such "
    "values in float types, given --allow-non-finite)"
)


@dataclass(frozen=True)
class Output:
    """A tensor, and the ggml type that it is written in."""

    tensor: MappedTensor
    type: str
    may_be_non_finite: bool = False
    is_filter: bool = False  # of a 3x3 convolution, in our layout
    is_encoded: bool = False  # its parts are the bytes to write

    @classmethod
    def of_model(cls, tensor: MappedTensor, weight_type: str) -> "Output":
        return cls(tensor, weight_type, is_filter=len(tensor.shape) == 4 and tensor.shape[1] == 3)

    def encode(self, piece: TensorDescriptor) -> NDArray[np.uint8]:
        values = piece.read()
        if self.is_encoded:
            return values
        span, shift = self.tensor.roll
        if span:
            values[..., :span] = np.roll(values[..., :span], shift, axis=-1)
        if self.tensor.scale != 1:
            values = values * np.float32(self.tensor.scale)
        encoded = (
            self._exact(values, piece) if self.type in EXACT_TYPES else self._round(values, piece)
        )
        return np.ascontiguousarray(encoded).reshape(-1).view(np.uint8)

    def _exact(self, values: NDArray[Any], piece: TensorDescriptor) -> NDArray[Any]:
        if piece.dtype == "uint64" and values.max(initial=0) > np.iinfo(np.int64).max:
            cause = "has values past 2^63, and GGUF has no unsigned type; leave it out with --key"
            raise _refusal(piece, cause)
        if dtypes.is_floating(piece.dtype) and not (
            self.may_be_non_finite or np.isfinite(values).all()
        ):
            raise _refusal(piece, _NON_FINITE)
        return values.astype(EXACT_TYPES[self.type], copy=False)

    def _round(self, values: NDArray[Any], piece: TensorDescriptor) -> NDArray[Any]:
        encoder = ENCODERS[self.type]
        with np.errstate(all="ignore"):
            floats = np.atleast_1d(values).astype(
                np.float32, "C" if encoder.blockwise else "K", copy=False
            )
        magnitude = magnitudes(floats)
        if not float(magnitude.max(initial=0).view(np.float32)) < encoder.overflow:
            return self._with_extremes(values, floats, piece)
        if encoder.encode_filter and self.is_filter and floats.ndim == 4:
            return encoder.encode_filter(floats)
        return encoder.encode(floats, magnitude)

    def _with_extremes(
        self, values: NDArray[Any], floats: Floats, piece: TensorDescriptor
    ) -> NDArray[Any]:
        encoder = ENCODERS[self.type]
        with np.errstate(all="ignore"):
            exact = values.astype(np.float64)
            finite = np.isfinite(exact)
            if not finite.all() and (encoder.blockwise or not self.may_be_non_finite):
                raise _refusal(piece, _NON_FINITE)
            peak = np.abs(exact[finite]).max(initial=0)
            if float(np.float32(peak)) >= encoder.overflow:
                remedy = "--type bf16" if peak < ENCODERS["bf16"].overflow else "--type f32"
                raise _refusal(piece, f"holds {peak:.3g}, too large for {self.type}; use {remedy}")
            return floats.astype(dtypes.numpy_dtype(_FLOAT_DTYPES[self.type]))


def _refusal(piece: TensorDescriptor, cause: str) -> ConvertError:
    piece.verify()  # damage is the likelier cause, and has another remedy
    return ConvertError(f"the tensor '{piece.name}' {cause}", piece.path)
