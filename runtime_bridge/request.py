"""The options of one run, in the C API's form."""

from ctypes import c_void_p
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from runtime_bridge import arguments
from runtime_bridge.arguments import (
    MAX_SEED,
    Floats,
    address,
    optional_share,
    optional_whole,
    real,
    whole,
)
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.interruptible import Progress, run_interruptibly
from runtime_bridge.library import TASKS, SampleOptions, SamplePlan, library
from runtime_bridge.masks import mask_from_array
from runtime_bridge.records import Plan, from_struct

_NULL_SPACE_TASKS = ("inpaint", "upscale", "colorize")
# The options that only some tasks have.
_TASKS_OF = {
    "mask": ("inpaint",),
    "factor": ("upscale",),
    "strength": ("edit",),
    "noise_level": _NULL_SPACE_TASKS,
    "resample": _NULL_SPACE_TASKS,
}


class Request:
    """`model` and `classifier` are handles. None stands for an option's default."""

    def __init__(
        self,
        model: Any,
        classifier: Any = None,
        *,
        task: str = "generate",
        num_samples: int | None = None,
        seed: int = 0,
        sampler: str | None = None,
        steps: int | None = None,
        respacing: str | None = None,
        eta: float | None = None,
        labels: ArrayLike | None = None,
        classifier_scale: float = 1.0,
        low_res: ArrayLike | None = None,
        height: int | None = None,
        width: int | None = None,
        batch_size: int | None = None,
        image: ArrayLike | None = None,
        **of_task: Any,
    ) -> None:
        of_task = {name: value for name, value in of_task.items() if value is not None}
        for name in of_task:
            if task not in _TASKS_OF.get(name, ()):
                raise ArgumentError(f"{name} is not an option of '{task}'; leave it out")
        # The options hold only addresses, so what they point to is kept here.
        self._model, self._classifier = model, classifier
        self._low_res = None if low_res is None else arguments.planes("low_res", low_res)
        self._image = None if image is None else arguments.planes("the input", image)
        self._mask = mask_from_array(of_task["mask"]) if "mask" in of_task else None
        usual_count = 1 if self._image is None else len(self._image)
        self._count = whole("num_samples", usual_count if num_samples is None else num_samples)
        self._options = SampleOptions(
            num_samples=self._count,
            seed=whole("seed", seed, -(2**63), MAX_SEED),  # as in PyTorch, a negative one wraps
            sampler=arguments.text("sampler", sampler),
            steps=optional_whole("steps", steps),
            respacing=arguments.text("respacing", respacing),
            eta=optional_share("eta", eta),
            height=optional_whole("height", height),
            width=optional_whole("width", width),
            batch_size=optional_whole("batch_size", batch_size),
            classifier=c_void_p() if classifier is None else classifier.pointer,
            classifier_scale=real("classifier_scale", classifier_scale),
            low_res=arguments.images(self._low_res),
            task=TASKS.index(task),
            image=arguments.images(self._image),
            mask=arguments.images(self._mask),
            factor=whole("factor", of_task.get("factor", 2)),
            resample=whole("resample", of_task.get("resample", 1)),
            noise_level=real("noise_level", of_task.get("noise_level", 0)),
            strength=optional_share("strength", of_task.get("strength")),
        )
        if labels is not None:
            self.plan()  # refuses too many images before each gets a label
        self._labels = arguments.labels("labels", labels, self._count)
        self._options.labels = address(self._labels)

    def plan(self) -> Plan:
        plan = SamplePlan()
        library().adm_plan(self._model, self._options, plan)
        return from_struct(Plan, plan)

    def run(self, progress: Progress | None) -> Floats:
        plan = self.plan()
        try:
            out = np.empty((self._count, plan.channels, plan.height, plan.width), np.float32)
        except MemoryError as error:
            raise BridgeError("the images do not fit in memory; ask for fewer at a time") from error

        def call(callback: Any) -> None:
            self._options.progress = callback
            library().adm_sample(self._model, self._options, address(out), out.size)

        run_interruptibly(call, progress)
        return out
