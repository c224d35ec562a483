"""The classes and the plain attributes of the modules in a checkpoint's pickle."""

import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convert.containers.checkpoint import saved_in
from convert.containers.object_tree import class_and_state, key_text, pairs_of
from convert.containers.storage import FileStorage
from convert.containers.unpickle import Stub, as_text, origin_of
from convert.plumbing.errors import ConvertError

_NUMPY_FORMATS = {"f8": "<d", "f4": "<f", "i8": "<q", "i4": "<i"}


def _named(value: object) -> dict[str, Any]:
    pairs = enumerate(value) if isinstance(value, list | tuple) else pairs_of(value)
    return {key_text(key, position): item for position, (key, item) in enumerate(pairs)}


def _of_numpy(scalar: Stub) -> float | None:
    try:
        dtype, data = scalar.args
        if origin_of(data) == ("_codecs", "encode"):  # protocol 2 has no bytes
            data = data.args[0].encode("latin-1")
        return float(struct.unpack(_NUMPY_FORMATS[as_text(dtype.args[0]) or ""], data)[0])
    except (AttributeError, LookupError, TypeError, ValueError, struct.error):
        return None


@dataclass(frozen=True)
class Pickled:
    """An object or a container. One that is absent has no class and no members."""

    class_name: str
    members: dict[str, Any]  # attributes, submodules or items
    _opened: dict[str, "Pickled"] = field(default_factory=dict)

    @classmethod
    def of(cls, value: object) -> "Pickled":
        name, state = class_and_state(value) if isinstance(value, Stub) else ("", None)
        if hasattr(type(value), "named_modules"):  # a live module
            name, state = type(value).__name__, vars(value)
        members = _named(value) | _named(state)
        for kind in ("_parameters", "_buffers", "_modules"):
            members |= _named(members.get(kind))
        return cls(name, members)

    @classmethod
    def read(cls, path: Path) -> "Pickled":
        saved = saved_in(FileStorage(path))
        return cls.of(saved and saved.root)

    @property
    def is_module(self) -> bool:
        return "_modules" in self.members

    def __truediv__(self, path: str) -> "Pickled":
        """What lies at a path such as tensors have. A key may itself hold dots."""
        found, name = self, ""
        for part in filter(None, path.split(".")):
            name = f"{name}.{part}" if name else part
            if name in found.members:
                if name not in found._opened:
                    found._opened[name] = Pickled.of(found.members[name])
                found, name = found._opened[name], ""
        return Pickled.of(None) if name else found

    def number(self, name: str, default: float) -> float:
        """The default stands only for an attribute that is absent."""
        value = self.members.get(name, default)
        if isinstance(value, Stub) and value.origin[1] == "scalar":
            value = _of_numpy(value)
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < 1 << 53):
            return float(value)
        raise ConvertError(f"its {name} is no plain number; make it a float, and save again")
