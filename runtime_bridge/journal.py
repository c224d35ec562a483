"""A long run's finished batches, on disk, so that the same command can carry on after a kill."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from convert.containers.json_files import read_object
from convert.errors import blaming
from convert.output.atomic import replacing, writing
from runtime_bridge.archives import read_arrays
from runtime_bridge.errors import BridgeError
from runtime_bridge.pictures import Pixels

_SETTINGS = "settings.json"
_BATCH_NAME = re.compile(r"(\d+)-(\d+)\.npz")


def digest(paths: Iterable[Path]) -> str:
    summed = hashlib.sha256()
    for path in paths:
        with blaming(path), path.open("rb") as file:
            while piece := file.read(1 << 20):
                summed.update(piece)
    return summed.hexdigest()


def cut(images: range, size: int) -> list[range]:
    return [images[start : start + size] for start in range(0, len(images), size)]


class Journal:
    """`describe` gives everything that decides the images. It reads the models, so it is lazy."""

    def __init__(self, folder: Path, describe: Callable[[], Mapping[str, str]]) -> None:
        self.folder = folder
        self._describe = describe

    @cached_property
    def _settings(self) -> Mapping[str, str]:
        return self._describe()

    @cached_property
    def _signature(self) -> str:
        """Each batch carries it, since two runs can start a journal in the same instant."""
        return hashlib.sha256(json.dumps(self._settings, sort_keys=True).encode()).hexdigest()

    def _path(self, images: range) -> Path:
        return self.folder / f"{images.start}-{images.stop}.npz"

    def _finished(self) -> list[range]:
        names = (_BATCH_NAME.fullmatch(path.name) for path in self.folder.glob("*.npz"))
        return sorted((range(int(n[1]), int(n[2])) for n in names if n), key=lambda r: r.start)

    def _start(self) -> None:
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            names = [entry.name for entry in self.folder.iterdir() if entry.suffix != ".part"]
        if not names:
            with replacing(self.folder / _SETTINGS) as partial:
                partial.write_text(json.dumps(self._settings, indent=1))
        elif _SETTINGS not in names:
            raise BridgeError(
                f"{self.folder}: this name is needed for the run's batches; move the folder away"
            )

    def open(self) -> None:
        """Start the journal if there is none, and check that it is of this run."""
        path, ours = self.folder / _SETTINGS, self._settings
        if not path.exists():
            self._start()
        saved = read_object(path)
        if changed := [name for name in {**saved, **ours} if saved.get(name) != ours.get(name)]:
            raise BridgeError(
                f"{self.folder}: it holds an unfinished run with another {', '.join(changed)}; "
                "repeat that run's command to finish it, or delete this folder to start afresh"
            )

    def forget(self, is_lost: Callable[[range], bool]) -> None:
        with writing(self.folder):
            for images in filter(is_lost, self._finished()):
                self._path(images).unlink()

    def remaining(self, count: int, batch_size: int) -> list[range]:
        """The batch size may differ from the earlier run's, since it does not change the images."""
        batches, position = [], 0
        for done in [*self._finished(), range(count, count)]:
            batches += cut(range(position, done.start), batch_size)
            position = max(position, done.stop)
        return batches

    def add(self, images: range, pixels: Pixels | None) -> None:
        """`pixels` is None where the images have been saved elsewhere."""
        with replacing(self._path(images), durable=True) as partial, partial.open("wb") as file:
            np.savez(file, pixels=np.zeros(0) if pixels is None else pixels, run=self._signature)

    def batches(self, count: int) -> Iterator[tuple[range, Pixels]]:
        position = 0
        for images in self._finished():
            try:
                saved = read_arrays(self._path(images), ["pixels", "run"])
            except BridgeError:
                saved = {}
            pixels = saved.get("pixels") if str(saved.get("run")) == self._signature else None
            if pixels is None or len(pixels) != len(images) or images.start != position:
                raise BridgeError(
                    f"{self._path(images)}: the batch is damaged, out of place or another run's; "
                    "delete it, and run the command again"
                )
            position = images.stop
            yield images, pixels
        if position != count:
            raise BridgeError(
                f"{self.folder}: batches are missing; give all ranks one shared folder, and run "
                "the command again"
            )

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
