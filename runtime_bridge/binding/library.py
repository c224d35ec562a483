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
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, ClassVar

from runtime_bridge.errors import ArgumentError, BridgeError, OldFormatError

KINDS = ("unet", "upsampler", "classifier", "conditioned", "inpainter")
_REFUSALS = {1: ArgumentError, 7: OldFormatError}  # by adm_status
_FILE_NAME = {"darwin": "libadm.dylib", "win32": "libadm.dll"}.get(sys.platform, "libadm.so")


def _of_type(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(ctypes.Structure):
    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (("size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(type(self)), **fields)


class Device(ctypes.Structure):
    _fields_ = (
        *_of_type(c_char_p, "name description"),
        *_of_type(c_size_t, "free_bytes total_bytes"),
    )


class LoadOptions(Sized):
    _fields_ = (
        *_of_type(c_char_p, "device kernels"),
        ("threads", c_int32),
        ("precision", c_char_p),
    )


class ModelInfo(Sized):
    _fields_ = (
        *_of_type(c_int32, "kind channels height width size_multiple out_channels class_count"),
        *_of_type(c_int32, "low_res_size diffusion_steps threads"),
        *_of_type(c_char_p, "device kernels weight_type checksum"),
        *_of_type(POINTER(c_double), "betas sigmas"),
        *_of_type(c_char_p, "prediction variance"),
        ("timestep_scale", c_float),
        ("clip_denoised", c_bool),
        ("attention_heads", POINTER(c_int32)),
        ("attention_layers", c_int32),
        *_of_type(c_char_p, "precision note"),
        *_of_type(c_double, "black white"),
        ("rounds", c_bool),
        *_of_type(c_int32, "condition_channels null_class picture_channels picture_scale"),
        ("is_latent", c_bool),
        *_of_type(c_double, "condition_black condition_white"),
        ("fitted_passes", c_int32),
    )


class Images(ctypes.Structure):
    _fields_ = (("data", c_void_p), *_of_type(c_int32, "count channels height width"))


class Reals(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("count", c_int32))


class Step(ctypes.Structure):
    _fields_ = (
        *_of_type(c_int32, "index first_image"),
        ("sigma", c_double),
        ("timestep", c_float),
        ("x", Images),
        ("x0", c_void_p),
    )


CALLBACKS = {
    "progress": ctypes.CFUNCTYPE(c_bool, c_int64, c_int64, c_void_p),
    "callback": ctypes.CFUNCTYPE(c_bool, POINTER(Step), c_void_p),
    "guidance": ctypes.CFUNCTYPE(c_bool, POINTER(Step), c_void_p, c_void_p),
}


class Batch(Sized):
    _fields_ = (
        ("x", Images),
        *_of_type(c_void_p, "timesteps labels"),
        ("low_res", Images),
        ("progress", CALLBACKS["progress"]),
        ("user", c_void_p),
        ("condition", Images),
    )


class Timing(ctypes.Structure):
    _fields_ = (
        ("operation", c_char_p),
        *_of_type(c_int32, "channels height width"),
        *_of_type(c_double, "flops seconds"),
    )


class Option(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("offset", c_size_t),
        ("type", c_char_p),
        *_of_type(c_double, "least most"),
        *_of_type(c_char_p, "tasks flag help choices"),
    )


class SamplePlan(Sized):
    _fields_ = (
        ("float_count", c_size_t),
        *_of_type(c_int32, "channels height width steps batch_size class_count"),
        ("sampler", c_char_p),
        *_of_type(c_double, "eta strength"),
        ("full_batch_size", c_int32),
        ("settings", c_char_p),
        ("work", c_int64),
        ("adds_noise", c_bool),
        ("passes", c_int32),
    )


_OUT = (c_void_p, c_size_t)
# These return a status.
_CHECKED = {
    "adm_list_devices": (POINTER(Device), c_size_t, POINTER(c_size_t)),
    "adm_model_load": (c_char_p, POINTER(LoadOptions), POINTER(c_void_p)),
    "adm_model_load_memory": (c_void_p, c_size_t, POINTER(LoadOptions), POINTER(c_void_p)),
    "adm_model_describe": (c_void_p, POINTER(ModelInfo)),
    "adm_forward": (c_void_p, POINTER(Batch), *_OUT),
    "adm_gradient": (c_void_p, POINTER(Batch), *_OUT),
    "adm_profile": (c_void_p, POINTER(Timing), c_size_t, POINTER(c_size_t)),
    "adm_denoise": (c_void_p, POINTER(Batch), c_void_p, *_OUT),
    "adm_vjp": (c_void_p, POINTER(Batch), POINTER(Images), *_OUT),
    "adm_denoise_vjp": (c_void_p, POINTER(Batch), c_void_p, POINTER(Images), *_OUT),
    "adm_encode": (c_void_p, POINTER(Batch), *_OUT),
    "adm_decode": (c_void_p, POINTER(Batch), *_OUT),
    "adm_noise": (c_uint64, *_OUT),
    "adm_list_options": (POINTER(Option), c_size_t, POINTER(c_size_t)),
    "adm_plan": (c_void_p, c_void_p, POINTER(SamplePlan)),
    "adm_sample": (c_void_p, c_void_p, *_OUT),
}
_PLAIN = {
    "adm_version": (c_char_p, ()),
    "adm_last_error": (c_char_p, ()),
    "adm_default_threads": (c_int32, ()),
    "adm_cpu_kernels": (c_char_p, ()),
    "adm_sample_options_init": (None, (c_void_p, c_size_t)),
    "adm_model_free": (None, (c_void_p,)),
    "adm_label_of_seed_except": (c_int32, (c_uint64, c_int32, c_int32)),
}


def _places() -> Iterator[Path]:
    package = Path(__file__).parents[1]
    yield package / _FILE_NAME
    yield package.parent / "build" / "bin" / _FILE_NAME
    from importlib import metadata  # only now, since it is slow to import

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
            raise _REFUSALS.get(status, BridgeError)(os.fsdecode(adm.adm_last_error()))
        return status

    for name, arguments in _CHECKED.items():
        function = getattr(adm, name)
        function.argtypes, function.errcheck = arguments, check
    for name, (result, parameters) in _PLAIN.items():
        function = getattr(adm, name)
        function.restype, function.argtypes = result, parameters
    return adm
