"""The options of one run, in the C API's form."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from runtime_bridge.binding import arguments, library, options
from runtime_bridge.binding.arguments import MAX_SEED, Floats, address
from runtime_bridge.binding.interruptible import Relay
from runtime_bridge.binding.records import Plan, from_struct
from runtime_bridge.errors import ArgumentError, BridgeError


@dataclass
class Step:
    """What a callback sees after each estimate. The arrays are copies, which it may keep."""

    index: int  # counts the passes, from 0
    sigma: float
    timestep: float
    first_image: int  # of the run; 0 unless batch_size was given
    x: Floats  # image + sigma * noise; read-only
    x0: Floats  # the estimate of the image; the sampler goes on with what is left here


Callback = Callable[[Step], object]
Guidance = Callable[[Floats, Floats], ArrayLike]  # of x and t, as the network sees them


def _view(pointer: int, like: library.Images) -> Floats:
    floats = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_float))
    return np.ctypeslib.as_array(floats, (like.count, like.channels, like.height, like.width))


def _give_back(name: str, values: ArrayLike, into: Floats) -> None:
    planes = arguments.planes(name, values)
    if planes.shape != into.shape:
        raise ArgumentError(f"{name} has shape {planes.shape}; give it that of x, {into.shape}")
    into[...] = planes


def _call_back(callback: Callback, seen: library.Step) -> None:
    x, x0 = _view(seen.x.data, seen.x).copy(), _view(seen.x0, seen.x)
    x.flags.writeable = False
    step = Step(seen.index, seen.sigma, seen.timestep, seen.first_image, x, x0.copy())
    callback(step)
    _give_back("step.x0", step.x0, x0)


def _guide(guidance: Guidance, seen: library.Step, gradient: int) -> None:
    x, t = _view(seen.x.data, seen.x).copy(), np.full(seen.x.count, seen.timestep, np.float32)
    _give_back("the guidance's gradient", guidance(x, t), _view(gradient, seen.x))


class Request:
    """`model` and `classifier` are handles. None stands for an option's default."""

    def __init__(self, model: Any, **given: Any) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        if unknown := given.keys() - (options.declared().keys() - {"user"}):
            raise ArgumentError(f"{min(unknown)} is not an option; leave it out")
        self._model, self._options, self._relay = model, options.defaults(), Relay()
        self._kept: list[object] = []  # the options hold only addresses
        labels = given.pop("labels", None)
        for name, value in given.items():
            setattr(self._options, name, self._converted(options.declared()[name], value))
        if "num_samples" not in given:
            self._options.num_samples = (
                self._options.image.count or self._options.condition.count or 1
            )
        self.plan = self._plan()  # refuses too many images before each gets a label
        task = given.get("task", "generate")
        for name in (name for name in given if not options.declared()[name].serves(task)):
            raise ArgumentError(f"{name} is not an option of '{task}'; leave it out")
        count = self._options.num_samples
        self._options.labels = address(self._keep(arguments.labels("labels", labels, count)))
        if labels is not None:
            self._plan()

    def _plan(self) -> Plan:
        plan = library.SamplePlan()
        library.library().adm_plan(self._model, ctypes.byref(self._options), plan)
        lines = plan.settings.decode().splitlines()
        return from_struct(Plan, plan, settings=dict(line.split("=", 1) for line in lines))

    def run(self) -> Floats:
        plan = self.plan
        shape = self._options.num_samples, plan.channels, plan.height, plan.width
        try:
            out = np.empty(shape, np.float32)
        except MemoryError as error:
            raise BridgeError("the images do not fit in memory; ask for fewer at a time") from error
        if not self._options.progress:  # it is also how Ctrl-C gets in
            self._options.progress = self._function("progress", lambda *_: None)
        sample = library.library().adm_sample
        self._relay.run(
            partial(sample, self._model, ctypes.byref(self._options), address(out), out.size)
        )
        return out

    def _keep(self, value: Any) -> Any:
        self._kept.append(value)
        return value

    def _converted(self, option: options.Option, value: Any) -> Any:
        name = option.name
        match option.type:
            case "whole" if option.choices:
                if value not in (choices := option.choices.split(",")):
                    raise ArgumentError(f"the {name} {value!r} is unknown; use {option.choices}")
                return choices.index(value)
            case "whole":
                return arguments.whole(name, value, int(option.least), int(option.most))
            case "seed":  # as in PyTorch, a negative one wraps
                return arguments.whole(name, value, -(2**63), MAX_SEED)
            case "real":
                return arguments.real(name, value, option.least, option.most)
            case "text":
                return arguments.text(name, value)
            case "reals":
                numbers = self._keep(arguments.reals(name, value))
                return library.Reals(address(numbers), len(numbers))
            case "images":
                special = {"mask": arguments.mask, "kernel": arguments.kernel}
                planes = special.get(name, partial(arguments.planes, name))(value)
                return arguments.images(self._keep(planes))
            case "model":
                return self._keep(value).pointer
        return self._function(name, value)

    def _function(self, name: str, function: Any) -> Any:
        if not callable(function):
            raise ArgumentError(f"{name} is {function!r}; pass a function")
        post, wait_for = self._relay.post, self._relay.wait_for
        wrappers: dict[str, Callable[..., bool]] = {
            "progress": lambda done, total, _: post(partial(function, done, total)),
            "callback": lambda step, _: wait_for(partial(_call_back, function, step[0])),
            "guidance": lambda step, out, _: wait_for(partial(_guide, function, step[0], out)),
        }
        return ctypes.cast(self._keep(library.CALLBACKS[name](wrappers[name])), ctypes.c_void_p)
