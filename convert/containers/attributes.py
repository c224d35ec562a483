"""The classes and the plain attributes of the modules in a plain pickle."""

import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convert.containers import plain_pickle, torch_legacy
from convert.containers.object_tree import class_and_state, pairs_of
from convert.containers.storage import FileStorage
from convert.containers.unpickle import Stub


def _named(value: object) -> dict[str, Any]:
    return {key: item for key, item in pairs_of(value) if isinstance(key, str)}


@dataclass(frozen=True)
class Pickled:
    """An object or a dict. One that is absent has no class and no members."""

    class_name: str
    members: dict[str, Any]  # attributes, submodules or items
    _opened: dict[str, "Pickled"] = field(default_factory=dict)

    @classmethod
    def of(cls, value: object) -> "Pickled":
        name, state = class_and_state(value) if isinstance(value, Stub) else ("", None)
        members = _named(value) | _named(state)
        return cls(name, members | _named(members.get("_modules")))

    @classmethod
    def read(cls, path: Path) -> "Pickled":
        """Any other container counts as absent."""
        file = FileStorage(path)
        head = file.read(0, min(file.size, 32)).tobytes()
        is_plain = plain_pickle.is_pickle(head) and not torch_legacy.is_legacy(head)
        return cls.of(plain_pickle.load(file)[0].value if is_plain else None)

    def __truediv__(self, path: str) -> "Pickled":
        found = self
        for name in filter(None, path.split(".")):
            if name not in found._opened:
                found._opened[name] = Pickled.of(found.members.get(name))
            found = found._opened[name]
        return found

    def number(self, name: str, default: float) -> float:
        value = self.members.get(name)
        if isinstance(value, Stub) and value.origin[1] == "scalar" and len(value.args) == 2:
            data = value.args[1]  # of NumPy's float64
            value = struct.unpack("<d", data)[0] if type(data) is bytes and len(data) == 8 else None
        is_number = isinstance(value, float) or (isinstance(value, int) and abs(value) < 1 << 53)
        return float(value) if is_number else default  # type: ignore[arg-type]
