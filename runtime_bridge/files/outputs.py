"""Where samples go: a grid, a folder of PNGs, or an .npz for guided-diffusion's evaluator."""

import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from convert.plumbing.atomic import remove_leftovers, writing
from convert.plumbing.guard import Guard, Objection, unless_empty
from runtime_bridge.binding.records import Plan
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.appearance import Appearance
from runtime_bridge.files.archives import read_layout
from runtime_bridge.files.pictures import Pixels, enlarged, grid, require_png_channels, write_png
from runtime_bridge.files.provenance import Record, is_finished, unless_our_png, unless_same_run

Kind = Literal["grid", "folder", "npz", "animation"]
Batches = Iterable[tuple[range, Pixels]]  # the images' numbers in the run, and their pixels

MAX_GRID_PIXELS = 1 << 28
_KINDS: dict[str, Kind] = {".png": "grid", ".npz": "npz", ".gif": "animation", ".webp": "animation"}


def kind_of_output(target: str) -> Kind:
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
    appearance: Appearance | None = None,
) -> None:
    """It is made durable, since a later run takes it as finished."""
    objection = unless_our_png if is_typed else partial(unless_same_run, record)
    with guard.replacing(path, objection, durable=True) as file:
        write_png(file, pixels, record, appearance or Appearance())


class Folder:
    """A PNG for each seed. The PNGs themselves tell how far a run has come."""

    def __init__(
        self,
        target: str,
        count: int,
        guard: Guard,
        record_of: Callable[[range], Record],
        name_of: Callable[[int], str],
    ) -> None:
        self._folder, self._images, self._guard = Path(target), range(count), guard
        self._record_of, self._name_of = record_of, name_of

    def claim(self, plan: Plan) -> list[range]:
        """Check the folder, and give the images that it holds already."""
        require_png_channels(plan.channels)
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            present = set(os.listdir(self._folder))
        images = [range(i, i + 1) for i in self._images if present and self._name_of(i) in present]
        finished = [
            image
            for image in images
            if is_finished(self._guard, self._path(image.start), self._record_of(image))
        ]
        remove_leftovers(self._folder, map(self._name_of, self._images))
        return finished

    def write(self, batches: Batches) -> None:
        """Each batch is saved while the next is sampled, or a GPU would wait for the PNGs."""
        with ThreadPoolExecutor() as pool:
            saving: Iterable[None] = ()
            for images, pixels in batches:
                list(saving)
                saving = pool.map(self._save, images, pixels)
            list(saving)

    def _save(self, image: int, pixels: Pixels) -> None:
        record = self._record_of(range(image, image + 1))
        save_png(self._guard, self._path(image), pixels, record, is_typed=False)

    def _path(self, image: int) -> Path:
        return self._folder / self._name_of(image)


class Grid:
    def __init__(
        self, target: str, count: int, guard: Guard, record_of: Callable[[range], Record], zoom: int
    ) -> None:
        self._target, self._count, self._guard, self._record_of = target, count, guard, record_of
        self._zoom = zoom

    def claim(self, plan: Plan) -> None:
        require_png_channels(plan.channels)
        require_grid_size(self._target, self._count * self._zoom**2, plan)
        self._guard.claim(self._target, unless_our_png)

    def write(self, batches: Batches) -> None:
        picture = enlarged(grid(np.concatenate([pixels for _, pixels in batches])), self._zoom)
        record = self._record_of(range(self._count))
        save_png(self._guard, Path(self._target), picture, record, is_typed=True)


class Archive:
    def __init__(
        self, target: str, count: int, guard: Guard, labels_of: Callable[[range], list[int] | None]
    ) -> None:
        self._target, self._count, self._guard, self._labels_of = target, count, guard, labels_of
        self._objection: Objection = unless_empty(self._unless_smaller)

    def claim(self, plan: Plan) -> None:
        self._guard.claim(self._target, self._objection)
        needed = self._count * plan.height * plan.width * plan.channels
        with writing(self._target):
            free = shutil.disk_usage(Path(self._target).resolve().parent).free
        if 0 < free < needed:  # some network drives report 0
            raise BridgeError(
                f"{self._target}: the samples take {needed / 1e9:.2f} GB, and its disk has room "
                f"for {free / 1e9:.2f} GB; ask for fewer, or free some space"
            )

    def write(self, batches: Batches) -> None:
        """`batches` may be lazy, and only one is held at a time."""
        with self._guard.replacing(self._target, self._objection, durable=True) as file:
            _write_npz(file, self._count, iter(batches), self._labels_of(range(self._count)))

    def _unless_smaller(self, path: Path) -> str | None:
        layout = read_layout(path)
        shape, dtype = layout.get("arr_0", ((), None))
        if len(shape) != 4 or dtype != np.uint8 or not layout.keys() <= {"arr_0", "arr_1"}:
            return "it exists, and is not an archive of samples"
        if shape[0] > self._count:
            return f"it holds {shape[0]} samples, and this run has only {self._count}"
        return None


def _write_npz(
    path: Path, count: int, batches: Iterator[tuple[range, Pixels]], labels: list[int] | None
) -> None:
    # ZipInfo's default date keeps equal runs equal to the byte.
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(zipfile.ZipInfo("arr_0.npy"), "w", force_zip64=True) as member:
            for images, pixels in batches:
                if images.start == 0:
                    shape = (count, *pixels.shape[1:])
                    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
                member.write(pixels.tobytes())
        if labels is not None:
            with archive.open(zipfile.ZipInfo("arr_1.npy"), "w") as member:
                np.save(member, np.array(labels, np.int64))
