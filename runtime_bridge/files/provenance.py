"""The record of what decides an image. It tells a run's own files from all others.

adm-run writes the same record, so that either command can finish the other's folder.
"""

import argparse
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.plumbing.guard import Guard, unless_empty
from runtime_bridge.binding.records import Plan
from runtime_bridge.files.pictures import Picture, read_record

Record = Mapping[str, str]

# A file counts by its checksum, and a source as a part of the input.
_NOT_COMPARED = ("model", "classifier", "Software", "source_checksum")


def of_run(args: argparse.Namespace, plan: Plan) -> dict[str, str]:
    """File names go without their folders, which may be private."""
    files = {"model": args.model, "classifier": args.classifier}
    return {role: Path(path).name for role, path in files.items() if path} | plan.settings


def of_images(
    seed: int | str, labels: Sequence[int] | None, inputs: Iterable[NDArray[Any]] | None
) -> dict[str, str]:
    record = {"seed": str(seed)}
    if labels:
        record["class"] = ",".join(map(str, labels))
    return record if inputs is None else record | of_inputs(inputs)


def _checksum(parts: Iterable[NDArray[Any] | bytes | None]) -> str:
    crc = 0
    for part in parts:
        if part is not None:
            crc = zlib.crc32(
                part if isinstance(part, bytes) else np.ascontiguousarray(part).data, crc
            )
    return f"{crc:08x}"


def of_inputs(inputs: Iterable[NDArray[Any] | bytes | None]) -> dict[str, str]:
    return {"input_checksum": _checksum(inputs)}


def of_source(picture: Picture) -> dict[str, str]:
    """Tells which picture a result is of, whatever the task, the model and the mask."""
    return {"source_checksum": _checksum([picture.colour, picture.alpha])}


def differences(saved: Record, ours: Record) -> str:
    names = [name for name in {**ours, **saved} if name not in _NOT_COMPARED]
    changed = [name for name in names if saved.get(name) != ours.get(name)]
    return ", ".join(name.removesuffix("_checksum") for name in changed)


@unless_empty
def unless_our_png(path: Path) -> str | None:
    return None if read_record(path) else "it exists, and is not a PNG of ours"


def unless_same_run(record: Record, path: Path) -> str | None:
    if not (saved := read_record(path)):
        return "it exists, and is not a whole PNG of ours"
    changed = differences(saved, record)
    return f"it is from a run with another {changed}" if changed else None


def is_finished(guard: Guard, path: Path, record: Record) -> bool:
    """For a name that we make up. Refuses any file but this run's own."""
    guard.check(path, lambda found: unless_same_run(record, found))
    return not guard.overwrite and path.exists()
