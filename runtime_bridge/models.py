"""Models and classifiers. Images are float32 [batch, channels, height, width], about -1 to 1."""

import os
import weakref
from ctypes import c_size_t, c_void_p
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from runtime_bridge import arguments
from runtime_bridge.arguments import MAX_SEED, Floats, address, optional_whole, whole
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.interruptible import Progress, run_interruptibly
from runtime_bridge.library import (
    KINDS,
    Batch,
    LoadOptions,
    ModelInfo,
    SampleOptions,
    SamplePlan,
    Timing,
    library,
)

_Self = TypeVar("_Self", bound="Network")


@dataclass(frozen=True)
class Info:
    kind: str  # "unet", "upsampler" or "classifier"
    channels: int
    height: int  # in training
    width: int
    size_multiple: int
    out_channels: int  # a classifier's classes
    class_count: int  # 0: unconditional
    low_res_size: int
    diffusion_steps: int
    threads: int
    device: str
    kernels: str
    weight_type: str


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


@dataclass(frozen=True)
class OperationTime:
    operation: str
    channels: int
    height: int
    width: int
    flops: float
    seconds: float


def _values(record: type, struct: object) -> dict[str, Any]:
    values = {field.name: getattr(struct, field.name) for field in fields(record)}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def label_of_seed(seed: int, class_count: int) -> int:
    """The class that an image gets when none is asked for."""
    return int(library().adm_label_of_seed(seed, class_count))


class _Handle:
    """Frees its model once no call refers to it, so that close() cannot pull it from under one."""

    def __init__(self, path: bytes | None, options: LoadOptions) -> None:
        self.pointer = self._as_parameter_ = c_void_p()
        library().adm_model_load(path, options, self.pointer)
        weakref.finalize(self, library().adm_model_free, self.pointer).atexit = False


class Network:
    """Any GGUF file of ours. Calls from several threads take turns."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str = "auto",
        threads: int | None = None,
        kernels: str | None = None,
    ) -> None:
        self.path = os.fspath(path)
        options = LoadOptions(
            device=arguments.text("device", device),
            kernels=arguments.text("kernels", kernels),
            threads=optional_whole("threads", threads),
        )
        self._open_handle: _Handle | None = _Handle(arguments.text("the path", path), options)
        info = ModelInfo()
        library().adm_model_describe(self._handle, info)
        self.info = Info(**_values(Info, info) | {"kind": KINDS[info.kind]})
        self._check_kind()

    def profile(self) -> list[OperationTime]:
        """Where the latest pass spent its time. Only the tuned kernels keep count."""
        count = c_size_t()
        library().adm_profile(self._handle, None, 0, count)
        rows = (Timing * count.value)()
        library().adm_profile(self._handle, rows, len(rows), count)
        return [OperationTime(**_values(OperationTime, row)) for row in rows[: count.value]]

    def close(self) -> None:
        """Release the memory now, rather than when this object is collected."""
        self._open_handle = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _check_kind(self) -> None:
        pass

    @property
    def _handle(self) -> _Handle:
        if (handle := self._open_handle) is None:
            raise BridgeError(f"{self.path}: the model is closed; load it again")
        return handle

    def _pass(
        self,
        gradient: bool,
        x: ArrayLike,
        t: ArrayLike,
        y: ArrayLike | None,
        low_res: ArrayLike | None = None,
    ) -> Floats:
        planes = arguments.planes("x", x)
        count = len(planes)
        timesteps, labels = arguments.timesteps(t, count), arguments.labels("y", y, count)
        small = None if low_res is None else arguments.planes("low_res", low_res)
        batch = Batch(
            x=arguments.images(planes),
            timesteps=address(timesteps),
            labels=address(labels),
            low_res=arguments.images(small),
        )
        sides = () if self.info.kind == "classifier" else planes.shape[2:]
        out = np.empty(
            planes.shape if gradient else (count, self.info.out_channels, *sides), np.float32
        )
        function = library().adm_gradient if gradient else library().adm_forward
        function(self._handle, batch, address(out), out.size)
        return out


class Classifier(Network):
    """A classifier of noisy images, for guidance."""

    def _check_kind(self) -> None:
        if self.info.kind != "classifier":
            raise BridgeError(
                f"{self.path}: this is a diffusion model, not a classifier; name a classifier's file"
            )

    def logits(self, x: ArrayLike, t: ArrayLike) -> Floats:
        """[batch, classes]"""
        return self._pass(False, x, t, None)

    def gradient(self, x: ArrayLike, t: ArrayLike, y: ArrayLike) -> Floats:
        """d log p(y | x) / dx"""
        return self._pass(True, x, t, y)


class Model(Network):
    """A diffusion model or an upsampler."""

    def _check_kind(self) -> None:
        if self.info.kind == "classifier":
            raise BridgeError(
                f"{self.path}: this is a classifier; give it as the classifier of a diffusion model"
            )

    def forward(
        self,
        x: ArrayLike,
        t: ArrayLike,
        y: ArrayLike | None = None,
        low_res: ArrayLike | None = None,
    ) -> Floats:
        """One pass. `t` is the timestep as the network sees it, and may be fractional."""
        return self._pass(False, x, t, y, low_res)

    def sample(
        self,
        num_samples: int = 1,
        seed: int = 0,
        sampler: str | None = None,
        steps: int | None = None,
        respacing: str | None = None,
        eta: float = 0.0,
        labels: ArrayLike | None = None,
        classifier: Classifier | None = None,
        classifier_scale: float = 1.0,
        low_res: ArrayLike | None = None,
        *,
        height: int | None = None,
        width: int | None = None,
        batch_size: int | None = None,
        progress: Progress | None = None,
    ) -> Floats:
        """Image i is what guided-diffusion samples after torch.manual_seed(seed + i).

        `labels` and `low_res` hold one item for each image, or one for all. An exception from
        `progress(done, total)` cancels the run.
        """
        request = _Request(
            self,
            num_samples,
            seed,
            sampler,
            steps,
            respacing,
            eta,
            labels,
            classifier,
            classifier_scale,
            low_res,
            height,
            width,
            batch_size,
        )
        return request.run(progress)

    def plan(self, **options: Any) -> Plan:
        """Check the options of sample(), and tell what it would do."""
        return _Request(self, **options).plan()


@dataclass
class _Request:
    model: Model
    num_samples: int = 1
    seed: int = 0
    sampler: str | None = None
    steps: int | None = None
    respacing: str | None = None
    eta: float = 0.0
    labels: ArrayLike | None = None
    classifier: Classifier | None = None
    classifier_scale: float = 1.0
    low_res: ArrayLike | None = None
    height: int | None = None
    width: int | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if self.classifier is not None and not isinstance(self.classifier, Network):
            raise ArgumentError("classifier is not a Classifier; pass Classifier(path)")
        count = whole("num_samples", self.num_samples)
        # The options hold only addresses, so these are kept here.
        self._labels = arguments.labels("labels", self.labels, count)
        self._low_res = None if self.low_res is None else arguments.planes("low_res", self.low_res)
        self._handle = self.model._handle
        self._guide = None if self.classifier is None else self.classifier._handle
        self._options = SampleOptions(
            num_samples=count,
            seed=whole(
                "seed", self.seed, -(2**63), MAX_SEED
            ),  # as in PyTorch, a negative one wraps
            sampler=arguments.text("sampler", self.sampler),
            respacing=arguments.text("respacing", self.respacing),
            eta=arguments.real("eta", self.eta),
            labels=address(self._labels),
            classifier=self._guide and self._guide.pointer,
            classifier_scale=arguments.real("classifier_scale", self.classifier_scale),
            low_res=arguments.images(self._low_res),
            **{
                name: optional_whole(name, getattr(self, name))
                for name in ("steps", "height", "width", "batch_size")
            },
        )

    def plan(self) -> Plan:
        plan = SamplePlan()
        library().adm_plan(self._handle, self._options, plan)
        return Plan(**_values(Plan, plan))

    def run(self, progress: Progress | None) -> Floats:
        plan = self.plan()
        out = np.empty((self.num_samples, plan.channels, plan.height, plan.width), np.float32)

        def call(callback: Any) -> None:
            self._options.progress = callback
            library().adm_sample(self._handle, self._options, address(out), out.size)

        run_interruptibly(call, progress)
        return out
