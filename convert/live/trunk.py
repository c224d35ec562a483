"""The method that runs a module's layers, apart from whatever its subclasses do around it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convert.plumbing.errors import ConvertError

_METHODS = ("forward_unet", "forward_diffusion", "forward")  # the first two are deepinv's
_TIMES = ("t", "time", "timestep", "timesteps")
_LABELS = ("y", "class_labels")


@dataclass(frozen=True)
class Trunk:
    owner: type
    name: str

    @classmethod
    def of(cls, module: Any, first_layer: str) -> "Trunk":
        """It is the one that names the first layer."""
        for owner in type(module).__mro__:
            for name in _METHODS:
                code = getattr(inspect.unwrap(vars(owner).get(name, len)), "__code__", None)
                if code and first_layer in code.co_names:
                    if patched := vars(module).keys() & {name, "forward"}:
                        raise ConvertError(f"its {min(patched)} was replaced; put its class's back")
                    return cls(owner, name)
        raise ConvertError(f"it has no forward that runs its {first_layer}; give the UNet itself")

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(self.owner, self.name)  # type: ignore[no-any-return]

    @property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @property
    def is_time_first(self) -> bool:
        """As in torchcfm."""
        return next(iter([*self.signature.parameters][1:]), "") in _TIMES

    @property
    def label(self) -> str | None:
        return next((name for name in _LABELS if name in self.signature.parameters), None)

    def call(self, module: Any, x: Any, time: Any, labels: Any) -> Any:
        inputs = (time, x) if self.is_time_first else (x, time)
        return self.function(module, *inputs, **({self.label: labels} if self.label else {}))
