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
from runtime_bridge.files.pictures import read_record

Record = Mapping[str, str]

_NAMES = ("model", "classifier", "Software")  # a file counts by its checksum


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


def of_inputs(inputs: Iterable[NDArray[Any]]) -> dict[str, str]:
    crc = 0
    for array in inputs:
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return {"input_checksum": f"{crc:08x}"}


def differences(saved: Record, ours: Record) -> str:
    names = [name for name in {**ours, **saved} if name not in _NAMES]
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
