"""An upsampler's inputs: pictures, or guided-diffusion's .npz of base samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runtime_bridge.binding.arguments import Floats
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.archives import read_arrays
from runtime_bridge.files.pictures import Pixels, from_pixels, picture_files, read_picture


@dataclass(frozen=True)
class BaseSamples:
    files: list[Path]
    images: Pixels | Floats  # an archive's stay 8-bit, since there may be very many
    labels: list[int] | None

    def batch(self, indices: range) -> Floats:
        """Past their end they start again, as in guided-diffusion."""
        chosen = self.images.take(indices, axis=0, mode="wrap")
        return from_pixels(chosen) if chosen.dtype == np.uint8 else chosen.astype(np.float32)


def _from_npz(path: Path, channels: int) -> BaseSamples:
    arrays = read_arrays(path, ["arr_0", "arr_1"])
    pixels, labels = arrays.get("arr_0"), arrays.get("arr_1")
    if (
        pixels is None
        or pixels.dtype != np.uint8
        or pixels.shape[3:] != (channels,)
        or not pixels.size
    ):
        raise BridgeError(
            f"{path}: arr_0 is not uint8 [count, height, width, {channels}]; use the .npz that "
            "sampling wrote"
        )
    if labels is not None and (labels.shape != pixels.shape[:1] or labels.dtype.kind not in "iu"):
        raise BridgeError(
            f"{path}: arr_1 is not one whole number for each image; correct the labels"
        )
    return BaseSamples([path], pixels, None if labels is None else labels.tolist())


def read_base_samples(paths: Sequence[Path], channels: int) -> BaseSamples:
    if len(paths) == 1 and paths[0].suffix.lower() == ".npz":
        return _from_npz(paths[0], channels)
    files = picture_files(paths)
    first = read_picture(files[0])
    planes, classes = [], []
    for picture in map(read_picture, files):
        if picture.size != first.size:
            raise BridgeError(
                f"{picture.path}: it is {picture.size}, and {first.path} is {first.size}; enlarge "
                "each size in a run of its own"
            )
        planes.append(picture.on_white(channels))
        classes.append(picture.record.get("class", ""))
    known = all(label.isdecimal() and len(label) < 10 for label in classes)
    return BaseSamples(
        files, np.stack(planes), [int(label) for label in classes] if known else None
    )
