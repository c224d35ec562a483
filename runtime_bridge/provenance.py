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

from convert.output.guard import Guard, unless_empty
from runtime_bridge.models import Model, Network
from runtime_bridge.pictures import read_record
from runtime_bridge.records import Plan

Record = Mapping[str, str]

_NAMES = ("model", "classifier", "Software")  # a file counts by its checksum


def of_run(
    args: argparse.Namespace, plan: Plan, model: Model, classifier: Network | None, **more: object
) -> dict[str, str]:
    """File names go without their folders, which may be private."""
    record = {
        "model": args.model.name,
        "model_checksum": model.info.checksum,
        "device": model.info.device.partition(":")[0],
        "kernels": model.info.kernels,
        "size": f"{plan.width}x{plan.height}",
        "sampler": plan.sampler,
        "steps": plan.steps,
        "respacing": args.respacing,
        "eta": plan.eta if plan.eta or plan.sampler == "ddnm" else None,
        **more,
    }
    if classifier:
        record["classifier"] = args.classifier.name
        record["classifier_checksum"] = classifier.info.checksum
        record["classifier_scale"] = 1 if args.classifier_scale is None else args.classifier_scale
    given = {name: value for name, value in record.items() if value is not None}
    return {name: f"{v:.15g}" if isinstance(v, float) else str(v) for name, v in given.items()}


def of_images(
    seed: int, labels: Sequence[int] | None, inputs: Iterable[NDArray[Any]] | None
) -> dict[str, str]:
    record = {"seed": str(seed)}
    if labels:
        record["class"] = ",".join(map(str, labels))
    if inputs is not None:
        crc = 0
        for array in inputs:
            crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
        record["input_checksum"] = f"{crc:08x}"
    return record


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
