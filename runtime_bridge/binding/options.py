"""The sampling options, as the library declares them."""

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

from runtime_bridge.binding import library
from runtime_bridge.binding.records import listed

_C_TYPES: dict[str, Any] = {
    "whole": ctypes.c_int32,
    "seed": ctypes.c_uint64,
    "real": ctypes.c_double,
    "text": ctypes.c_char_p,
    "reals": library.Reals,
    "images": library.Images,
}


@dataclass(frozen=True)
class Option:
    """adm.h's adm_option."""

    name: str
    type: str
    least: float
    most: float
    tasks: str | None
    flag: str | None
    help: str | None
    choices: str | None

    def serves(self, task: str) -> bool:
        return self.tasks is None or task in self.tasks.split(",")


@functools.cache
def declared() -> dict[str, Option]:
    rows = listed(Option, library.Option, library.library().adm_list_options)
    return {option.name: option for option in rows}


@functools.cache
def _struct() -> Any:
    fields = [(name, _C_TYPES.get(o.type, ctypes.c_void_p)) for name, o in declared().items()]
    return type("SampleOptions", (library.Sized,), {"_fields_": fields})


def defaults() -> Any:
    """A new adm_sample_options."""
    options = _struct()()
    library.library().adm_sample_options_init(ctypes.byref(options), options.size)
    return options
