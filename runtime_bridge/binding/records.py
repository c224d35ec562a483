"""What the library reports, as plain Python records."""

from collections.abc import Callable
from ctypes import Structure, c_size_t
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from runtime_bridge.binding import library

Record = TypeVar("Record")


@dataclass(frozen=True)
class Info:
    kind: str  # "unet", "upsampler", "classifier", "conditioned" or "inpainter"
    channels: int
    height: int  # in training
    width: int
    size_multiple: int
    out_channels: int  # a classifier's classes
    class_count: int  # 0: unconditional
    low_res_size: int
    diffusion_steps: int  # 0: trained on any noise level
    threads: int
    device: str
    kernels: str
    weight_type: str
    checksum: str  # of the settings and the weights
    attention_heads: tuple[int, ...]  # of each attention layer, in the order of running
    precision: str  # "exact" or "fast"
    note: str  # why "auto" had to take slower kernels or the CPU; otherwise empty
    black: float  # as the network has it; sample() and restore() always deal in -1 to 1
    white: float
    rounds: bool  # its family's code rounds floats to bytes, and does not truncate them
    condition_channels: int
    null_class: int  # the empty one of classifier-free guidance, or -1
    picture_channels: int  # in a latent model, `channels` and the sides are the latent's
    picture_scale: int  # a picture's side over the latent's
    is_latent: bool
    condition_black: float  # of a picture that is given as the condition
    condition_white: float
    fitted_passes: int  # of the sampler that `adm tune` stored, or 0


@dataclass(frozen=True, eq=False)
class Schedule:
    """The diffusion process of training. The arrays have a value for each step, if it has steps."""

    sigmas: NDArray[np.float64] | None  # the noise over the signal, ascending
    betas: NDArray[np.float64] | None
    prediction: str  # of the network, such as "epsilon", "v" or "edm"
    variance: str  # of a DDPM step
    timestep_scale: float  # the network sees a step's index times this
    clip_denoised: bool


@dataclass(frozen=True)
class Plan:
    """What a run will do, with the defaults filled in."""

    channels: int
    height: int
    width: int
    steps: int
    batch_size: int
    class_count: int  # of the model or its classifier
    sampler: str
    eta: float
    strength: float  # of an edit
    full_batch_size: int  # what batch_size would be with samples enough
    settings: dict[str, str]  # all that decides an image but its seed, class, inputs and functions
    work: int  # the total that progress counts up to
    adds_noise: bool  # after the first draw
    passes: int  # through the network, for each image


@dataclass(frozen=True)
class OperationTime:
    operation: str
    channels: int
    height: int
    width: int
    flops: float
    seconds: float


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    free_bytes: int
    total_bytes: int


def from_struct(record: type[Record], struct: Structure, **replaced: object) -> Record:
    values = {field.name: getattr(struct, field.name) for field in fields(record)}  # type: ignore[arg-type]
    texts = {name: v.decode(errors="replace") for name, v in values.items() if isinstance(v, bytes)}
    return record(**values | texts | replaced)


def listed(record: type[Record], struct: type[Structure], fill: Callable[..., Any]) -> list[Record]:
    """From a C function that takes rows, their capacity and a count to set."""
    count = c_size_t()
    fill(None, 0, count)
    rows = (struct * count.value)()
    fill(rows, len(rows), count)
    return [from_struct(record, row) for row in rows[: count.value]]


def default_threads() -> int:
    return int(library.library().adm_default_threads())


def cpu_kernels() -> list[str]:
    """Those that this CPU runs, the fastest first."""
    return str(library.library().adm_cpu_kernels().decode()).split(",")


def list_devices() -> list[Device]:
    """In the order in which "auto" prefers them."""
    return listed(Device, library.Device, library.library().adm_list_devices)
