"""Unpickling that imports nothing and calls nothing: every class and function is a stand-in."""

import io
import pickle
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from convert.containers import limits, pickle_scan
from convert.plumbing.errors import ConvertError, DamagedError


class Stub:
    """Records what a pickle does to an object. Each global gets a subclass that bears its name."""

    __slots__ = ("args", "elements", "entries", "serial", "state")
    origin: ClassVar[tuple[str, str]] = ("", "")  # module and name
    budget: ClassVar[limits.Budget]

    args: tuple[Any, ...]
    elements: list[Any]
    entries: list[tuple[Any, Any]]  # pairs, since keys may not be safe to hash
    serial: int  # rises in the order of creation
    state: Any

    def __new__(cls, /, *args: Any, **keywords: Any) -> "Stub":
        cls.budget.spend(limits.OBJECT_STEPS + len(args) + len(keywords))
        stub = super().__new__(cls)
        stub.args = args
        stub.elements = []
        stub.entries = list(keywords.items())
        stub.serial = cls.budget.spent
        stub.state = None
        return stub

    def __call__(self, *args: Any) -> "Stub":
        return type(self)(*args)

    def __setstate__(self, state: Any) -> None:
        if isinstance(self, Stub):  # a pickle can also aim BUILD at the class
            self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def extend(self, values: Iterable[Any]) -> None:
        self.elements.extend(values)

    def add(self, value: Any) -> None:
        self.elements.append(value)


def origin_of(value: object) -> tuple[str, str]:
    """The module and name of a global, or of the global that made an object."""
    if isinstance(value, Stub) or (isinstance(value, type) and issubclass(value, Stub)):
        return value.origin
    return "", ""


@dataclass(frozen=True, eq=False, slots=True)
class PersistentId:
    fields: tuple[Any, ...]


@dataclass(frozen=True)
class Unpickled:
    value: Any
    persistent_ids: list[PersistentId]
    end: int


class _InertUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        # Python 2 strings hold both names and raw data; as bytes, neither can fail to decode.
        super().__init__(io.BytesIO(data), encoding="bytes")
        self.budget = limits.Budget("the number of objects and arguments in its pickle")
        self.classes: dict[tuple[str, str], type[Stub]] = {}
        self.persistent_ids: list[PersistentId] = []

    def find_class(self, module: str, name: str) -> type[Stub]:
        origin = module, name
        if origin not in self.classes:
            limits.require(len(self.classes) + 1, limits.CLASSES, "the number of its classes")
            members = {"__slots__": (), "origin": origin, "budget": self.budget}
            self.classes[origin] = type("Stub", (Stub,), members)
        return self.classes[origin]

    def persistent_load(self, fields: Any) -> object:
        if not isinstance(fields, tuple) or len(fields) < 2:
            raise DamagedError("the pickle has a persistent id that is not PyTorch's")
        if fields[0] in ("module", b"module"):
            return fields[1]  # the class; its source text follows
        self.persistent_ids.append(PersistentId(fields))
        return self.persistent_ids[-1]


def unpickle(data: pickle_scan.Buffer, start: int = 0) -> Unpickled:
    end = pickle_scan.scan(data, start)
    unpickler = _InertUnpickler(data[start:end])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # protocol 0 strings warn of odd escapes
            value = unpickler.load()
    except (ConvertError, MemoryError):
        raise
    except Exception as error:  # a malformed pickle can raise nearly anything
        raise DamagedError(f"the pickle is malformed ({error})") from error
    return Unpickled(value, unpickler.persistent_ids, end)


def as_text(value: object) -> str | None:
    """A string from either Python 2 or Python 3."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return value if isinstance(value, str) else None
