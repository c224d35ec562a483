"""What a model is conditioned on: pictures, arrays, or guided-diffusion's .npz of base samples."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.records import Info
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.appearance import Appearance
from runtime_bridge.files.archives import read_arrays
from runtime_bridge.files.pictures import SUFFIXES, picture_files, read_picture
from runtime_bridge.files.stacks import floats_of, read_stack

Size = tuple[int, int]  # height, width
_STACKED = "save the channels as one .npy array of floats, [channels, height, width]"


class Conditions:
    """Pictures run from `black` to `white`, and an array of floats is taken as it is.

    There may be very many, so each is read when it is wanted.
    """

    def __init__(self, paths: Sequence[Path], info: Info) -> None:
        self.files, self._info = picture_files(paths, (*SUFFIXES, ".npy")), info
        self._channels = info.condition_channels
        self._opened = functools.lru_cache(1)(self._open)
        self._places: list[tuple[Path, int]] = []
        self.sizes: dict[Size, Path] = {}  # each with the first file that has it
        self._size_of: dict[Path, Size] = {}
        self._appearances: dict[Path, Appearance] = {}
        labels: list[int | None] = []
        for path in self.files:
            items, own, self._appearances[path] = self._opened(path)
            for item in items if items.dtype.kind == "f" else ():  # NaN is refused before any work
                floats_of(path, item)
            self._places += [(path, i) for i in range(len(items))]
            labels += own or [None] * len(items)
            self._size_of[path] = size = items.shape[2:]
            self.sizes.setdefault(size, path)
        known = [label for label in labels if label is not None]
        self.labels = known if len(known) == len(labels) else None

    def __len__(self) -> int:
        return len(self._places)

    def file(self, index: int) -> Path:
        """Past their end they start again, as in guided-diffusion."""
        return self._places[index % len(self)][0]

    def size(self, index: int) -> Size:
        return self._size_of[self.file(index)]

    def appearance(self, index: int) -> Appearance:
        return self._appearances[self.file(index)]

    def batch(self, indices: Sequence[int]) -> Floats:
        return np.stack([self._item(*self._places[index % len(self)]) for index in indices])

    def _item(self, path: Path, index: int) -> Floats:
        planes = floats_of(path, self._opened(path)[0][index])
        if path.suffix.lower() == ".npy":
            return planes
        black, white = self._info.condition_black, self._info.condition_white
        return planes * np.float32((white - black) / 2) + np.float32((white + black) / 2)

    def _open(self, path: Path) -> tuple[np.ndarray, list[int] | None, Appearance]:
        """Its stack of images, and their classes."""
        match path.suffix.lower():
            case ".npz":
                return *self._of_archive(path), Appearance()
            case ".npy":
                return read_stack(path, self._channels, holds_pictures=False), None, Appearance()
        if self._channels not in (1, 3):
            raise BridgeError(f"{path}: the model takes {self._channels} channels; {_STACKED}")
        picture = read_picture(path)
        if self._info.kind == "upsampler" and self._channels == 3:
            picture = picture.for_colouring()
        label = picture.record.get("class", "")
        labels = [int(label)] if label.isdecimal() and len(label) < 10 else None
        return picture.on_white(self._channels)[None], labels, picture.appearance

    def _of_archive(self, path: Path) -> tuple[np.ndarray, list[int] | None]:
        arrays = read_arrays(path, ["arr_0", "arr_1"])
        pixels, labels = arrays.get("arr_0", np.empty(0)), arrays.get("arr_1")
        if pixels.dtype != np.uint8 or pixels.shape[3:] != (self._channels,) or not pixels.size:
            raise BridgeError(
                f"{path}: arr_0 is not uint8 [count, height, width, {self._channels}]; use the "
                f".npz that sampling wrote, or {_STACKED}"
            )
        if labels is not None and (
            labels.shape != pixels.shape[:1] or labels.dtype.kind not in "iu"
        ):
            raise BridgeError(
                f"{path}: arr_1 is not one whole number for each image; correct the labels"
            )
        return np.moveaxis(pixels, -1, 1), None if labels is None else labels.tolist()
