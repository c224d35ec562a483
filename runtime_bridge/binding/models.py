"""Models and classifiers. Images are float32 [batch, channels, height, width], about -1 to 1."""

import os
import weakref
from collections.abc import Callable
from ctypes import c_void_p
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from runtime_bridge.binding import arguments
from runtime_bridge.binding.arguments import MAX_SEED, Floats, address, optional_whole, whole
from runtime_bridge.binding.interruptible import Relay
from runtime_bridge.binding.library import (
    CALLBACKS,
    KINDS,
    Batch,
    LoadOptions,
    ModelInfo,
    Timing,
    library,
)
from runtime_bridge.binding.records import Info, OperationTime, Plan, Schedule, from_struct, listed
from runtime_bridge.binding.request import Request
from runtime_bridge.errors import ArgumentError, BridgeError, OldFormatError
from runtime_bridge.sources import Source, gguf_of, migrated

RESTORATIONS = ("inpaint", "upscale", "colorize", "deblur", "denoise", "edit")

# A pass over so few values ends too soon to be worth the thread that lets Ctrl-C in.
_BRIEF_PASS = 4096

_Self = TypeVar("_Self", bound="LoadedModel")


def label_of_seed(seed: int, class_count: int, null_class: int = -1) -> int:
    """The class that an image gets when none is asked for."""
    return int(library().adm_label_of_seed_except(seed, class_count, null_class))


class _Handle:
    """Frees its model once no call refers to it, so that close() cannot pull it from under one."""

    def __init__(self, source: Source, options: LoadOptions) -> None:
        self.pointer = self._as_parameter_ = c_void_p()
        if isinstance(source, str | os.PathLike):
            library().adm_model_load(arguments.text("the path", source), options, self.pointer)
        else:
            data = np.frombuffer(source, np.uint8)
            library().adm_model_load_memory(address(data), data.size, options, self.pointer)
        weakref.finalize(self, library().adm_model_free, self.pointer).atexit = False


def _loaded(source: Source, options: LoadOptions) -> _Handle:
    try:
        return _Handle(source, options)
    except OldFormatError:
        with migrated(source) as path:
            return _Handle(path, options)


class LoadedModel:
    """A GGUF file of ours, or anything that converts without flags. Its passes take turns."""

    def __init__(
        self,
        path: Source,
        device: str = "auto",
        threads: int | None = None,
        kernels: str | None = None,
        precision: str | None = None,
    ) -> None:
        if hasattr(path, "named_modules"):
            raise ArgumentError(
                "this is a PyTorch module, not a file; use runtime_bridge.pytorch.accelerate(net), "
                "or make a file of it with convert.to_gguf(net, 'model.gguf')"
            )
        file = gguf_of(path, precision) if isinstance(path, str | os.PathLike) else None
        self.path = "the model in memory" if file is None else file
        options = LoadOptions(
            device=arguments.text("device", device),
            kernels=arguments.text("kernels", kernels),
            precision=arguments.text("precision", precision),
            threads=optional_whole("threads", threads),
        )
        self._open_handle: _Handle | None = _loaded(path if file is None else file, options)
        self._arguments = file and os.path.realpath(file), device, threads, kernels, precision
        info = ModelInfo()
        library().adm_model_describe(self._handle, info)
        heads = tuple(info.attention_heads[: info.attention_layers])
        self.info = from_struct(Info, info, kind=KINDS[info.kind], attention_heads=heads)
        self._finish(info)

    def profile(self) -> list[OperationTime]:
        """Where the latest pass spent its time. Only the tuned kernels keep count."""
        return listed(OperationTime, Timing, partial(library().adm_profile, self._handle))

    def close(self) -> None:
        """Release the memory now, rather than when this object is collected."""
        self._open_handle = None

    def __reduce__(self) -> tuple[type["LoadedModel"], tuple[object, ...]]:
        """It pickles as its path and options, and is loaded again from the file."""
        if self._arguments[0] is None:
            raise TypeError("a model that was loaded from memory cannot be pickled; send its bytes")
        return type(self), self._arguments

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _finish(self, info: ModelInfo) -> None:
        pass

    @property
    def _handle(self) -> _Handle:
        if (handle := self._open_handle) is None:
            raise BridgeError(f"{self.path}: the model is closed; load it again")
        return handle

    def _pass(
        self,
        name: str,
        x: ArrayLike,
        t: ArrayLike,
        y: ArrayLike | None,
        low_res: ArrayLike | None = None,
        condition: ArrayLike | None = None,
        cotangent: ArrayLike | None = None,
    ) -> Floats:
        """Through the C function of that name. For a denoiser's, `t` holds the sigmas."""
        planes = arguments.planes("x", x)
        count, shape = len(planes), planes.shape
        labels = arguments.labels("y", y, count)
        small = None if low_res is None else arguments.planes("low_res", low_res)
        batch = Batch(
            x=arguments.images(planes), labels=address(labels), low_res=arguments.images(small)
        )
        beside = None if condition is None else arguments.planes("condition", condition)
        batch.condition = arguments.images(beside)
        call = partial(getattr(library(), f"adm_{name}"), self._handle, batch)
        if name.startswith("denoise"):
            times = arguments.for_each_image("sigma", t, count, np.float64)
            call = partial(call, address(times))
        else:
            times = arguments.for_each_image("t", t, count, np.float32)
            batch.timesteps = address(times)
        if name.endswith("vjp"):
            weights = arguments.planes("cotangent", np.asarray(cotangent))
            call = partial(call, arguments.images(weights))
        if name == "forward":
            sides = () if self.info.kind == "classifier" else shape[2:]
            shape = count, self.info.out_channels, *sides
        return self._filled(shape, call, batch)

    def _filled(self, shape: tuple[int, ...], call: Callable[..., object], batch: Batch) -> Floats:
        out = np.empty(shape, np.float32)
        call = partial(call, address(out), out.size)
        values = batch.x.count * batch.x.channels * batch.x.height * batch.x.width
        if values > _BRIEF_PASS and self.info.device == "cpu":
            relay = Relay()
            batch.progress = CALLBACKS["progress"](lambda *_: relay.post(lambda: None))
            relay.run(call)
        else:
            call()
        return out


class Classifier(LoadedModel):
    """A classifier of noisy images, for guidance."""

    def _finish(self, info: ModelInfo) -> None:
        if self.info.kind != "classifier":
            raise BridgeError(
                f"{self.path}: this is a diffusion model, not a classifier; name a "
                "classifier's file"
            )

    def logits(self, x: ArrayLike, t: ArrayLike) -> Floats:
        """[batch, classes]"""
        return self._pass("forward", x, t, None)

    def gradient(self, x: ArrayLike, t: ArrayLike, y: ArrayLike) -> Floats:
        """d log p(y | x) / dx"""
        return self._pass("gradient", x, t, y)


class Model(LoadedModel):
    """A diffusion model or an upsampler."""

    def _finish(self, info: ModelInfo) -> None:
        if self.info.kind == "classifier":
            raise BridgeError(
                f"{self.path}: this is a classifier; give it as the classifier of a diffusion model"
            )
        steps = info.diffusion_steps
        arrays = {
            n: np.array(getattr(info, n)[:steps]) if steps else None for n in ("sigmas", "betas")
        }
        self.schedule = from_struct(Schedule, info, **arrays)

    def forward(
        self,
        x: ArrayLike,
        t: ArrayLike,
        y: ArrayLike | None = None,
        low_res: ArrayLike | None = None,
        condition: ArrayLike | None = None,
    ) -> Floats:
        """One pass. `t` is the timestep as the network sees it, and may be fractional."""
        return self._pass("forward", x, t, y, low_res, condition)

    def denoise(
        self,
        x: ArrayLike,
        sigma: ArrayLike,
        y: ArrayLike | None = None,
        low_res: ArrayLike | None = None,
        condition: ArrayLike | None = None,
    ) -> Floats:
        """The estimate of the image, unclipped, from x = image + sigma * noise."""
        return self._pass("denoise", x, sigma, y, low_res, condition)

    def vjp(
        self,
        x: ArrayLike,
        t: ArrayLike,
        cotangent: ArrayLike,
        y: ArrayLike | None = None,
        low_res: ArrayLike | None = None,
        condition: ArrayLike | None = None,
    ) -> Floats:
        """d <cotangent, forward(x, t)> / dx. Right after that forward pass, it is not repeated."""
        return self._pass("vjp", x, t, y, low_res, condition, cotangent)

    def denoise_vjp(
        self,
        x: ArrayLike,
        sigma: ArrayLike,
        cotangent: ArrayLike,
        y: ArrayLike | None = None,
        low_res: ArrayLike | None = None,
        condition: ArrayLike | None = None,
    ) -> Floats:
        """d <cotangent, denoise(x, sigma)> / dx"""
        return self._pass("denoise_vjp", x, sigma, y, low_res, condition, cotangent)

    def encode(self, image: ArrayLike) -> Floats:
        """A latent model's latents of these pictures. They are not quantised."""
        planes, scale = arguments.planes("image", image), self.info.picture_scale
        shape = len(planes), self.info.channels, *(side // scale for side in planes.shape[2:])
        batch = Batch(x=arguments.images(planes))
        return self._filled(shape, partial(library().adm_encode, self._handle, batch), batch)

    def decode(self, latent: ArrayLike) -> Floats:
        """The pictures of these latents, which are quantised first if the model has codes."""
        planes, scale = arguments.planes("latent", latent), self.info.picture_scale
        sides = (side * scale for side in planes.shape[2:])
        shape = len(planes), self.info.picture_channels, *sides
        batch = Batch(x=arguments.images(planes))
        return self._filled(shape, partial(library().adm_decode, self._handle, batch), batch)

    def noise(
        self, seed: int = 0, *, height: int | None = None, width: int | None = None
    ) -> Floats:
        """The unit noise that this seed starts from, [1, channels, height, width]."""
        sides = (
            optional_whole("height", height) or self.info.height,
            optional_whole("width", width) or self.info.width,
        )
        out = np.empty((1, self.info.channels, *sides), np.float32)
        library().adm_noise(whole("seed", seed, -(2**63), MAX_SEED), address(out), out.size)
        return out

    def sample(
        self,
        num_samples: int | None = None,
        seed: int | None = None,
        sampler: str | None = None,
        steps: int | None = None,
        respacing: str | None = None,
        eta: float | None = None,
        labels: ArrayLike | None = None,
        classifier: Classifier | None = None,
        classifier_scale: float | None = None,
        low_res: ArrayLike | None = None,
        *,
        noise: ArrayLike | None = None,
        **options: Any,
    ) -> Floats:
        """Image i is what guided-diffusion samples after torch.manual_seed(seed + i).

        None stands for an option's default. `labels` and `low_res` hold one item for each image,
        or one for all. `noise` replaces the first draw, and gives at least one image for each of
        its own. `progress`, `callback` and `guidance` run on this thread, and an exception from one
        cancels the run. The other options are those of adm.h.
        """
        options |= {k: v for k, v in locals().items() if k not in ("self", "noise", "options")}
        if noise is not None and num_samples == 1:
            del options["num_samples"]
        if noise is not None and seed is not None:  # then a sampler that adds noise has its source
            options["sampler"] = self.plan(**options).sampler
        return self._request(image=noise, **options).run()

    def restore(self, task: str, image: ArrayLike, **options: Any) -> Floats:
        """Inpaint, upscale, colorize, deblur, denoise or edit any size, with sample()'s options.

        `mask` is [height, width] or [batch, 1, height, width], and true or white in the hole.
        `kernel` is [height, width], and is what the blur makes of one bright point. `blur`,
        `factor`, `noise_level`, `resample` and `strength` are as on the command line.
        """
        if task not in RESTORATIONS:
            raise ArgumentError(f"the task {task!r} is unknown; use {', '.join(RESTORATIONS)}")
        return self._request(task=task, image=image, **options).run()

    def invert(self, image: ArrayLike, **options: Any) -> Floats:
        """The noise from which sample(noise=...), with the same options, returns to the image."""
        return self._request(task="invert", image=image, **options).run()

    def plan(self, **options: Any) -> Plan:
        """Check the options of sample(), or of restore() with `task` and `image`. Nothing runs."""
        return self._request(**options).plan

    def _request(self, classifier: Classifier | None = None, **options: Any) -> Request:
        if classifier is not None and not isinstance(classifier, LoadedModel):
            raise ArgumentError("classifier is not a Classifier; pass Classifier(path)")
        return Request(self._handle, classifier=classifier and classifier._handle, **options)
