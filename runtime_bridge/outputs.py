"""Where samples go: a grid, a folder of PNGs, or an .npz for guided-diffusion's evaluator."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from convert.output.atomic import check_target, replacing, writing
from runtime_bridge.errors import BridgeError
from runtime_bridge.pictures import Pixels, grid, require_png_channels, write_png

Kind = Literal["grid", "folder", "npz"]

MAX_GRID_PIXELS = 1 << 28


@dataclass(frozen=True)
class Samples:
    """Consecutive images of a run."""

    seed: int  # of the first
    pixels: Pixels
    labels: list[int] | None


def kind_of_output(target: str) -> Kind:
    suffix = Path(target).suffix.lower()
    if target.endswith(("/", os.sep)) or (
        suffix not in (".png", ".npz") and (not suffix or os.path.isdir(target))
    ):
        return "folder"
    if suffix not in (".png", ".npz"):
        raise BridgeError(
            f"{target}: the output's kind is unknown; end it in .png, .npz or a slash"
        )
    return "grid" if suffix == ".png" else "npz"


def png_record(
    settings: Mapping[str, str], seed: int, labels: Sequence[int] | None
) -> dict[str, str]:
    classes = {} if labels is None else {"class": ",".join(map(str, labels))}
    return {**settings, "seed": str(seed), **classes}


def _labels(batches: Sequence[list[int] | None]) -> list[int] | None:
    return None if batches[0] is None else [label for batch in batches for label in batch or ()]


def journal_folder(target: str) -> Path:
    return (
        Path(target, ".unfinished")
        if kind_of_output(target) == "folder"
        else Path(f"{target}.unfinished")
    )


def _png_path(folder: str, seed: int) -> Path:
    return Path(folder, f"seed_{seed:06}.png")


def folder_holds(target: str, seeds: range) -> bool:
    return all(_png_path(target, seed).is_file() for seed in seeds)


def check_output(
    target: str, seeds: range, image_shape: tuple[int, int, int], inputs: Sequence[Path]
) -> None:
    """Refuse now what would otherwise fail, or do harm, after the sampling."""
    kind = kind_of_output(target)
    height, width, channels = image_shape
    if kind != "npz":
        require_png_channels(channels)
    if kind == "grid" and (seeds.stop - seeds.start) * height * width > MAX_GRID_PIXELS:
        raise BridgeError(
            f"{target}: the grid is past the limit of {MAX_GRID_PIXELS:,} pixels; write a folder "
            "or an .npz file"
        )
    if kind != "folder":
        check_target(target, inputs)
        return
    with writing(target):
        Path(target).mkdir(exist_ok=True)
        neighbours = [path for path in inputs if path.resolve().parent.samefile(target)]
    for seed in seeds:
        check_target(_png_path(target, seed), neighbours)


def _write_npz(path: Path, count: int, batches: Iterator[Samples]) -> None:
    labels: list[list[int] | None] = []
    # ZipInfo's default date keeps equal runs equal to the byte.
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(zipfile.ZipInfo("arr_0.npy"), "w", force_zip64=True) as member:
            for batch in batches:
                if not labels:
                    header = {
                        "descr": "|u1",
                        "fortran_order": False,
                        "shape": (count, *batch.pixels.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(member, header)
                member.write(batch.pixels.tobytes())
                labels.append(batch.labels)
        if (joined := _labels(labels)) is not None:
            with archive.open(zipfile.ZipInfo("arr_1.npy"), "w") as member:
                np.save(member, np.array(joined, np.int64))


def write_samples(
    target: str,
    count: int,
    batches: Iterable[Samples],
    settings: Mapping[str, str],
    journal: Path | None = None,
) -> None:
    """`batches` may be lazy. Only a grid keeps them all in memory.

    A `journal` folder takes the partial files, and what it records as done must be on the disk.
    """
    kind = kind_of_output(target)
    if kind == "folder":
        for batch in batches:
            for i, pixels in enumerate(batch.pixels):
                with replacing(
                    _png_path(target, batch.seed + i), journal is not None, journal
                ) as partial:
                    write_png(
                        partial,
                        pixels,
                        png_record(settings, batch.seed + i, batch.labels and [batch.labels[i]]),
                    )
        return
    with replacing(target, durable=True, staging=journal) as partial:
        if kind == "npz":
            _write_npz(partial, count, iter(batches))
        else:
            kept = list(batches)
            record = png_record(settings, kept[0].seed, _labels([batch.labels for batch in kept]))
            write_png(partial, grid(np.concatenate([batch.pixels for batch in kept])), record)
