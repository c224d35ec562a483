"""Element types, under PyTorch's names."""

from typing import Any

import numpy as np

from convert.plumbing.errors import ConvertError

_FLOAT8_KINDS = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NOT_IN_NUMPY = {"bfloat16": 2, **{f"float8_{kind}": 1 for kind in _FLOAT8_KINDS}}

# The types whose values can be read, and their item size.
REAL = {
    "bool": 1,
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **_NOT_IN_NUMPY,
}

# The types that are only listed: their item size, and what they are.
OPAQUE: dict[str, tuple[int, str]] = {
    **{f"complex{bits}": (bits // 8, "complex") for bits in (32, 64, 128)},
    **dict.fromkeys(("qint8", "quint8", "quint4x2", "quint2x4"), (1, "quantised")),
    "qint32": (4, "quantised"),
    **dict.fromkeys(("bits8", "bits1x8", "bits2x4", "bits4x2"), (1, "raw bits")),
    "bits16": (2, "raw bits"),
    "float4_e2m1fn_x2": (1, "packed in pairs"),
}


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype not in _NOT_IN_NUMPY:
        return np.dtype(dtype)
    import ml_dtypes  # it takes a second to import, and most files never need it

    extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype))
    return extended


def is_known(dtype: str) -> bool:
    return dtype in REAL or dtype in OPAQUE


def is_floating(dtype: str) -> bool:
    return dtype in REAL and "float" in dtype


def opaque_kind(dtype: str) -> str | None:
    return OPAQUE[dtype][1] if dtype in OPAQUE else None


def unknown(tensor: str, dtype: str) -> ConvertError:
    return ConvertError(
        f"the tensor '{tensor}' has the unknown dtype {dtype[:100]}; cast it to float32 "
        "and save again"
    )


def item_size(dtype: str) -> int:
    return REAL[dtype] if dtype in REAL else OPAQUE[dtype][0]
