"""A long run's finished batches, on disk, so that the same command can carry on after a kill."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from convert.plumbing.atomic import replacing, writing
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.archives import read_arrays
from runtime_bridge.files.pictures import Pixels
from runtime_bridge.files.provenance import Record, differences

_SETTINGS = "settings.json"
_BATCH_NAME = re.compile(r"(\d+)-(\d+)\.npz")


class Journal:
    """`settings` are everything that decides the images."""

    def __init__(self, folder: Path, settings: Record) -> None:
        self.folder = folder
        self._settings = settings

    def _path(self, images: range) -> Path:
        return self.folder / f"{images.start}-{images.stop}.npz"

    def finished(self) -> list[range]:
        names = (_BATCH_NAME.fullmatch(path.name) for path in self.folder.glob("*.npz"))
        return sorted((range(int(n[1]), int(n[2])) for n in names if n), key=lambda r: r.start)

    def _start(self) -> None:
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            names = [entry.name for entry in self.folder.iterdir() if entry.suffix != ".part"]
        if not all(name == _SETTINGS or _BATCH_NAME.fullmatch(name) for name in names):
            raise BridgeError(
                f"{self.folder}: this name is needed for the run's batches; move the folder away"
            )
        if _SETTINGS not in names:
            with replacing(self.folder / _SETTINGS, durable=True) as partial:
                partial.write_text(json.dumps(self._settings, indent=1))

    def open(self, overwrite: bool = False) -> None:
        """Start the journal if there is none, and check that it is of this run."""
        path = self.folder / _SETTINGS
        if not path.exists():
            self._start()
        try:
            changed = differences(dict(json.loads(path.read_bytes())), self._settings)
        except (OSError, ValueError, TypeError):
            changed = "record, which cannot be read"
        if not changed:
            return
        if not overwrite:
            raise BridgeError(
                f"{self.folder}: it holds an unfinished run with another {changed}; repeat that "
                "run's command to finish it, or give --overwrite to start afresh"
            )
        self.remove()
        self._start()

    def add(self, images: range, pixels: Pixels) -> None:
        """Each batch names its run, since two runs can start a journal in the same instant."""
        with replacing(self._path(images), durable=True) as partial, partial.open("wb") as file:
            np.savez(file, pixels=pixels, run=json.dumps(self._settings))

    def batches(self, count: int) -> Iterator[tuple[range, Pixels]]:
        position = 0
        for images in self.finished():
            try:
                saved = read_arrays(self._path(images), ["pixels", "run"])
                is_ours = not differences(json.loads(str(saved["run"])), self._settings)
                pixels = saved["pixels"] if is_ours else None
            except (BridgeError, KeyError, ValueError):
                pixels = None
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
        """Only our own files, and the settings last, so that a kill leaves a sound journal."""
        batches = map(self._path, self.finished())
        with writing(self.folder):
            for path in [*self.folder.glob(".*.part"), *batches, self.folder / _SETTINGS]:
                path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
