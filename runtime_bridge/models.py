"""Models and classifiers. Images are float32 [batch, channels, height, width], about -1 to 1."""

import os
import weakref
from ctypes import c_void_p
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from runtime_bridge import arguments
from runtime_bridge.arguments import Floats, address, optional_whole
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.interruptible import Progress, run_interruptibly
from runtime_bridge.library import (
    KINDS,
    Batch,
    LoadOptions,
    ModelInfo,
    ProgressCallback,
    Timing,
    library,
)
from runtime_bridge.records import Info, OperationTime, Plan, from_struct, listed
from runtime_bridge.request import Request

RESTORATIONS = ("inpaint", "upscale", "colorize", "edit")

# A pass over so few values ends too soon to be worth the thread that lets Ctrl-C in.
_BRIEF_PASS = 4096

_Self = TypeVar("_Self", bound="Network")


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
        self._arguments = os.path.realpath(path), device, threads, kernels
        info = ModelInfo()
        library().adm_model_describe(self._handle, info)
        self.info = from_struct(Info, info, kind=KINDS[info.kind])
        self._check_kind()

    def profile(self) -> list[OperationTime]:
        """Where the latest pass spent its time. Only the tuned kernels keep count."""
        return listed(OperationTime, Timing, partial(library().adm_profile, self._handle))

    def close(self) -> None:
        """Release the memory now, rather than when this object is collected."""
        self._open_handle = None

    def __reduce__(self) -> tuple[type["Network"], tuple[object, ...]]:
        """It pickles as its path and options, and is loaded again from the file."""
        return type(self), self._arguments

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
        handle = self._handle

        def call(callback: Any) -> None:
            batch.progress = callback
            function(handle, batch, address(out), out.size)

        if planes.size > _BRIEF_PASS and self.info.device == "cpu":
            run_interruptibly(call, None)
        else:
            call(ProgressCallback())
        return out


class Classifier(Network):
    """A classifier of noisy images, for guidance."""

    def _check_kind(self) -> None:
        if self.info.kind != "classifier":
            raise BridgeError(
                f"{self.path}: this is a diffusion model, not a classifier; name a "
                "classifier's file"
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
        noise: ArrayLike | None = None,
        height: int | None = None,
        width: int | None = None,
        batch_size: int | None = None,
        progress: Progress | None = None,
    ) -> Floats:
        """Image i is what guided-diffusion samples after torch.manual_seed(seed + i).

        `labels` and `low_res` hold one item for each image, or one for all. `noise` replaces the
        first draw, and gives at least one image for each of its own. An exception from
        `progress(done, total)` cancels the run.
        """
        request = self._request(
            num_samples=None if noise is not None and num_samples == 1 else num_samples,
            seed=seed,
            sampler=sampler,
            steps=steps,
            respacing=respacing,
            eta=eta,
            labels=labels,
            classifier=classifier,
            classifier_scale=classifier_scale,
            low_res=low_res,
            image=noise,
            height=height,
            width=width,
            batch_size=batch_size,
        )
        return request.run(progress)

    def restore(
        self,
        task: str,
        image: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        factor: int | None = None,
        noise_level: float | None = None,
        resample: int | None = None,
        strength: float | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Floats:
        """Inpaint, upscale, colorize or edit images of any size. `options` are those of sample().

        `mask` is [height, width] or [batch, 1, height, width], and true or white in the hole.
        `noise_level` is the deviation of the image's noise, as a share of its range.
        """
        if task not in RESTORATIONS:
            raise ArgumentError(f"the task {task!r} is unknown; use {', '.join(RESTORATIONS)}")
        own: dict[str, Any] = {
            "mask": mask,
            "factor": factor,
            "noise_level": noise_level,
            "resample": resample,
            "strength": strength,
        }
        return self._request(task=task, image=image, **own, **options).run(progress)

    def invert(
        self, image: ArrayLike, *, progress: Progress | None = None, **options: Any
    ) -> Floats:
        """The noise from which sample(noise=...), with the same steps, returns to the image."""
        return self._request(task="invert", image=image, **options).run(progress)

    def plan(self, **options: Any) -> Plan:
        """Check the options of sample(), or of restore() with `task` and `image`. Nothing runs."""
        return self._request(**options).plan()

    def _request(self, classifier: Classifier | None = None, **options: Any) -> Request:
        if classifier is not None and not isinstance(classifier, Network):
            raise ArgumentError("classifier is not a Classifier; pass Classifier(path)")
        return Request(self._handle, classifier and classifier._handle, **options)
