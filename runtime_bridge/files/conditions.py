"""What a model is conditioned on: pictures, arrays, or guided-diffusion's .npz of base samples."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.records import Info
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.archives import read_array, read_arrays
from runtime_bridge.files.pictures import SUFFIXES, from_pixels, picture_files, read_picture

Size = tuple[int, int]  # height, width
_STACKED = "save the channels as one .npy array of floats, [channels, height, width]"


class Conditions:
    """Pictures run from `black` to `white`, and an array of floats is taken as it is.

    There may be very many, so each is read when it is wanted.
    """

    def __init__(self, paths: Sequence[Path], channels: int, black: float, white: float) -> None:
        self.files = picture_files(paths, (*SUFFIXES, ".npy"))
        self._channels, self._black, self._white = channels, black, white
        self._opened = functools.lru_cache(1)(self._open)
        self._places: list[tuple[Path, int]] = []
        self.sizes: dict[Size, Path] = {}  # each with the first file that has it
        self._size_of: dict[Path, Size] = {}
        labels: list[int | None] = []
        for path in self.files:
            items, own = self._opened(path)
            self._places += [(path, i) for i in range(len(items))]
            labels += own or [None] * len(items)
            self._size_of[path] = size = self.batch([len(self) - 1]).shape[2:]
            self.sizes.setdefault(size, path)
        known = [label for label in labels if label is not None]
        self.labels = known if len(known) == len(labels) else None

    @classmethod
    def of_model(cls, paths: Sequence[Path], info: Info) -> "Conditions":
        return cls(paths, info.condition_channels, info.condition_black, info.condition_white)

    def __len__(self) -> int:
        return len(self._places)

    def file(self, index: int) -> Path:
        """Past their end they start again, as in guided-diffusion."""
        return self._places[index % len(self)][0]

    def size(self, index: int) -> Size:
        return self._size_of[self.file(index)]

    def batch(self, indices: Sequence[int]) -> Floats:
        places = (self._places[index % len(self)] for index in indices)
        items = np.stack([self._opened(path)[0][i] for path, i in places])
        return (
            self._in_range(from_pixels(items))
            if items.dtype == np.uint8
            else items.astype(np.float32)
        )

    def _in_range(self, pictures: Floats) -> Floats:
        radius, middle = (self._white - self._black) / 2, (self._white + self._black) / 2
        return pictures * np.float32(radius) + np.float32(middle)

    def _open(self, path: Path) -> tuple[np.ndarray, list[int] | None]:
        """Floats as the network takes them, or an archive's bytes; and their classes."""
        match path.suffix.lower():
            case ".npz":
                return self._of_archive(path)
            case ".npy":
                return self._of_array(path), None
        if self._channels not in (1, 3):
            raise BridgeError(f"{path}: the model takes {self._channels} channels; {_STACKED}")
        picture = read_picture(path)
        label = picture.record.get("class", "")
        labels = [int(label)] if label.isdecimal() and len(label) < 10 else None
        return self._in_range(picture.on_white(self._channels))[None], labels

    def _of_array(self, path: Path) -> np.ndarray:
        array = read_array(path)
        items = array[(None,) * max(0, 4 - array.ndim)]
        is_planes = array.ndim in (2, 3, 4) and items.shape[1] == self._channels and array.size
        if array.dtype.kind != "f" or not is_planes:
            raise BridgeError(
                f"{path}: it is {array.dtype} {list(array.shape)}, and the model takes "
                f"{self._channels} channels; {_STACKED}, scaled as in training"
            )
        if not all(np.abs(item).max() <= np.finfo(np.float32).max for item in items):
            raise BridgeError(f"{path}: it holds NaN or infinity; save finite values")
        return items

    def _of_archive(self, path: Path) -> tuple[np.ndarray, list[int] | None]:
        arrays = read_arrays(path, ["arr_0", "arr_1"])
        pixels, labels = arrays.get("arr_0", np.empty(0)), arrays.get("arr_1")
        if pixels.dtype != np.uint8 or pixels.shape[3:] != (self._channels,) or not pixels.size:
            raise BridgeError(
                f"{path}: arr_0 is not uint8 [count, height, width, {self._channels}]; use the "
                f".npz that sampling wrote, or {_STACKED}"
            )
        if labels is None:
            return pixels, None
        if labels.shape != pixels.shape[:1] or labels.dtype.kind not in "iu":
            raise BridgeError(
                f"{path}: arr_1 is not one whole number for each image; correct the labels"
            )
        return pixels, labels.tolist()
