"""Where samples go: a grid, a folder of PNGs, or an .npz for guided-diffusion's evaluator."""

import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from convert.plumbing.atomic import remove_leftovers, writing
from convert.plumbing.errors import UsageError
from convert.plumbing.guard import Guard, Objection, unless_empty
from runtime_bridge.binding.records import Plan
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.appearance import Appearance
from runtime_bridge.files.archives import read_layout, write_archive
from runtime_bridge.files.pictures import Pixels, enlarged, grid, require_png_channels
from runtime_bridge.files.png_writer import write_png
from runtime_bridge.files.provenance import Record, is_finished, unless_our_png, unless_same_run

Kind = Literal["grid", "folder", "npz", "animation"]
Batches = Iterable[tuple[range, Pixels]]  # the images' numbers in the run, and their pixels

MAX_GRID_PIXELS = 1 << 28
_KINDS: dict[str, Kind] = {".png": "grid", ".npz": "npz", ".gif": "animation", ".webp": "animation"}


def kind_of_output(target: str) -> Kind:
    if not target:  # as a variable that is not set leaves it
        raise UsageError("-o is empty; name a file or a folder to write")
    kind = _KINDS.get(suffix := Path(target).suffix.lower())
    if target.endswith(("/", os.sep)) or (not kind and (not suffix or os.path.isdir(target))):
        return "folder"
    if not kind:
        raise BridgeError(
            f"{target}: the output's kind is unknown; end it in {', '.join(_KINDS)} or a slash"
        )
    return kind


def require_grid_size(target: str | Path, count: int, plan: Plan) -> None:
    if count * plan.height * plan.width > MAX_GRID_PIXELS:
        raise BridgeError(
            f"{target}: the grid is past the limit of {MAX_GRID_PIXELS:,} pixels; write a folder"
        )


def save_png(
    guard: Guard,
    path: Path,
    pixels: NDArray[Any],
    record: Record,
    is_typed: bool,
    appearance: Appearance,
) -> None:
    """It is made durable, since a later run takes it as finished."""
    objection = unless_our_png if is_typed else partial(unless_same_run, record)
    with guard.replacing(path, objection, durable=True) as file:
        write_png(file, pixels, record, appearance)


class Images(Protocol):
    """What an output asks of the run that fills it."""

    count: int
    guard: Guard
    plan: Plan

    def name(self, image: int) -> str: ...
    def record(self, images: range) -> Record: ...
    def labels(self, images: range) -> list[int] | None: ...
    def appearance(self, images: range) -> Appearance: ...


class Folder:
    """A PNG for each seed. The PNGs themselves tell how far a run has come."""

    def __init__(self, target: str, run: Images) -> None:
        self._folder, self._run = Path(target), run

    def claim(self) -> list[range]:
        """Check the folder, and give the images that it holds already."""
        run = self._run
        require_png_channels(run.plan.channels)
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            present = set(os.listdir(self._folder))
        images = (range(i, i + 1) for i in range(run.count) if present and run.name(i) in present)
        finished = [
            image
            for image in images
            if is_finished(run.guard, self._folder / run.name(image.start), run.record(image))
        ]
        remove_leftovers(self._folder, map(run.name, range(run.count)))
        return finished

    def write(self, batches: Batches) -> None:
        """Each batch is saved while the next is sampled, or a GPU would wait for the PNGs."""
        with ThreadPoolExecutor() as pool:
            saving: Iterable[None] = ()
            for images, pixels in batches:
                list(saving)
                saving = pool.map(self._save, images, pixels)
            list(saving)

    def _save(self, index: int, pixels: Pixels) -> None:
        run, image = self._run, range(index, index + 1)
        path = self._folder / run.name(index)
        save_png(run.guard, path, pixels, run.record(image), False, run.appearance(image))


class Grid:
    def __init__(self, target: str, run: Images, zoom: int) -> None:
        self._target, self._run, self._zoom = target, run, zoom

    def claim(self) -> None:
        require_png_channels(self._run.plan.channels)
        require_grid_size(self._target, self._run.count * self._zoom**2, self._run.plan)
        self._run.guard.claim(self._target, unless_our_png)

    def write(self, batches: Batches) -> None:
        run, images = self._run, range(self._run.count)
        picture = enlarged(grid(np.concatenate([pixels for _, pixels in batches])), self._zoom)
        appearance = run.appearance(images)
        save_png(run.guard, Path(self._target), picture, run.record(images), True, appearance)


class Archive:
    def __init__(self, target: str, run: Images) -> None:
        self._target, self._run = target, run
        self._objection: Objection = unless_empty(self._unless_smaller)

    def claim(self) -> None:
        self._run.guard.claim(self._target, self._objection)
        plan = self._run.plan
        needed = self._run.count * plan.height * plan.width * plan.channels
        with writing(self._target):
            free = shutil.disk_usage(Path(self._target).resolve().parent).free
        if 0 < free < needed:  # some network drives report 0
            raise BridgeError(
                f"{self._target}: the samples take {needed / 1e9:.2f} GB, and its disk has room "
                f"for {free / 1e9:.2f} GB; ask for fewer, or free some space"
            )

    def write(self, batches: Batches) -> None:
        """`batches` may be lazy, and only one is held at a time."""
        run, images = self._run, (image for _, pixels in batches for image in pixels)
        labels = run.labels(range(run.count))
        others = {} if labels is None else {"arr_1": np.array(labels, np.int64)}
        with run.guard.replacing(self._target, self._objection, durable=True) as file:
            write_archive(file, run.count, images, others)

    def _unless_smaller(self, path: Path) -> str | None:
        layout = read_layout(path)
        shape, dtype = layout.get("arr_0", ((), None))
        if len(shape) != 4 or dtype != np.uint8 or not layout.keys() <= {"arr_0", "arr_1"}:
            return "it exists, and is not an archive of samples"
        if shape[0] > self._run.count:
            return f"it holds {shape[0]} samples, and this run has only {self._run.count}"
        return None
