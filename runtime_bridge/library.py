"""adm.h in ctypes."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

from runtime_bridge.errors import ArgumentError, BridgeError

KINDS = ("unet", "upsampler", "classifier")
TASKS = ("generate", "inpaint", "upscale", "colorize", "edit", "invert")
_ERROR_ARGUMENT = 1
_FILE_NAME = "libadm.dylib" if sys.platform == "darwin" else "libadm.so"

ProgressCallback = ctypes.CFUNCTYPE(c_bool, c_int64, c_int64, c_void_p)


def _of_type(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class _Sized(ctypes.Structure):
    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (("size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(type(self)), **fields)


class Device(ctypes.Structure):
    _fields_ = (
        *_of_type(c_char_p, "name description"),
        *_of_type(c_size_t, "free_bytes total_bytes"),
    )


class LoadOptions(_Sized):
    _fields_ = (*_of_type(c_char_p, "device kernels"), ("threads", c_int32))


class ModelInfo(_Sized):
    _fields_ = (
        *_of_type(c_int32, "kind channels height width size_multiple out_channels class_count"),
        *_of_type(c_int32, "low_res_size diffusion_steps threads"),
        *_of_type(c_char_p, "device kernels weight_type checksum"),
    )


class Images(ctypes.Structure):
    _fields_ = (("data", c_void_p), *_of_type(c_int32, "count channels height width"))


class Batch(_Sized):
    _fields_ = (
        ("x", Images),
        *_of_type(c_void_p, "timesteps labels"),
        ("low_res", Images),
        ("progress", ProgressCallback),
        ("user", c_void_p),
    )


class Timing(ctypes.Structure):
    _fields_ = (
        ("operation", c_char_p),
        *_of_type(c_int32, "channels height width"),
        *_of_type(c_double, "flops seconds"),
    )


class SampleOptions(_Sized):
    _fields_ = (
        ("num_samples", c_int32),
        ("seed", c_uint64),
        ("sampler", c_char_p),
        ("steps", c_int32),
        ("respacing", c_char_p),
        ("eta", c_double),
        ("labels", c_void_p),
        *_of_type(c_int32, "height width batch_size"),
        ("classifier", c_void_p),
        ("classifier_scale", c_double),
        ("low_res", Images),
        ("task", c_int32),
        *_of_type(Images, "image mask"),
        *_of_type(c_int32, "factor resample"),
        *_of_type(c_double, "noise_level strength"),
        ("progress", ProgressCallback),
        ("user", c_void_p),
    )


class SamplePlan(_Sized):
    _fields_ = (
        ("float_count", c_size_t),
        *_of_type(c_int32, "channels height width steps batch_size class_count"),
        ("sampler", c_char_p),
        *_of_type(c_double, "eta strength"),
        ("full_batch_size", c_int32),
    )


_OUT = (c_void_p, c_size_t)
# These return a status.
_CHECKED = {
    "adm_list_devices": (POINTER(Device), c_size_t, POINTER(c_size_t)),
    "adm_model_load": (c_char_p, POINTER(LoadOptions), POINTER(c_void_p)),
    "adm_model_describe": (c_void_p, POINTER(ModelInfo)),
    "adm_forward": (c_void_p, POINTER(Batch), *_OUT),
    "adm_gradient": (c_void_p, POINTER(Batch), *_OUT),
    "adm_profile": (c_void_p, POINTER(Timing), c_size_t, POINTER(c_size_t)),
    "adm_plan": (c_void_p, POINTER(SampleOptions), POINTER(SamplePlan)),
    "adm_sample": (c_void_p, POINTER(SampleOptions), *_OUT),
}
_PLAIN = {
    "adm_version": (c_char_p, ()),
    "adm_last_error": (c_char_p, ()),
    "adm_default_threads": (c_int32, ()),
    "adm_model_free": (None, (c_void_p,)),
    "adm_label_of_seed": (c_int32, (c_uint64, c_int32)),
}


def _places() -> Iterator[Path]:
    package = Path(__file__).parent
    yield package / _FILE_NAME
    yield package.parent / "build" / "bin" / _FILE_NAME
    # In a checkout, this package hides the installed copy that holds the library.
    for distribution in metadata.distributions(name="adm-gguf"):
        yield Path(str(distribution.locate_file(f"{package.name}/{_FILE_NAME}")))


def _open() -> ctypes.CDLL:
    path = os.environ.get("ADM_LIBRARY") or next((p for p in _places() if p.is_file()), None)
    if path is None:
        raise BridgeError(
            f"{_FILE_NAME} was not found; run `pip install .` or `cmake -B build && cmake --build "
            "build` in the checkout, or set ADM_LIBRARY"
        )
    try:
        return ctypes.CDLL(os.path.abspath(path))
    except OSError as error:
        raise BridgeError(f"{error}; build the library again, or correct ADM_LIBRARY") from error


@functools.cache
def library() -> ctypes.CDLL:
    """The library, whose functions raise where they would return a failure."""
    adm = _open()

    def check(status: Any, *_call: object) -> Any:
        if status != 0:
            refusal = ArgumentError if status == _ERROR_ARGUMENT else BridgeError
            raise refusal(os.fsdecode(adm.adm_last_error()))
        return status

    for name, arguments in _CHECKED.items():
        function = getattr(adm, name)
        function.argtypes, function.errcheck = arguments, check
    for name, (result, parameters) in _PLAIN.items():
        function = getattr(adm, name)
        function.restype, function.argtypes = result, parameters
    return adm
