"""Finds the checkpoints in a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from convert.containers import shards
from convert.plumbing.errors import ConvertError, blaming

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")


def _visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(parent, name) for name in files if not name.startswith("."))


def find_model_candidates(folder: str | os.PathLike[str]) -> list[Path]:
    """The checkpoints in and below a folder, by suffix, sorted. An index stands for its shards."""
    with blaming(folder):
        os.scandir(folder).close()  # os.walk would pass over a folder that cannot be read
    candidates = {
        path
        for path in _visible_files(Path(folder))
        if path.name.lower().removesuffix(shards.INDEX_SUFFIX).endswith(CHECKPOINT_SUFFIXES)
    }
    for index in [path for path in candidates if path.name.lower().endswith(shards.INDEX_SUFFIX)]:
        with suppress(ConvertError):  # reading the index will say what is wrong with it
            candidates -= set(shards.read_index(index).values())
    return sorted(candidates)
