"""Finds the checkpoints in a folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from convert.containers import shards
from convert.plumbing.errors import ConvertError, blaming

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".safetensors")


def is_checkpoint_name(name: str) -> bool:
    return shards.INDEX_SUFFIX.sub("", name).lower().endswith(CHECKPOINT_SUFFIXES)


def _visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        yield from (Path(parent, name) for name in files if not name.startswith("."))


def find_model_candidates(folder: str | os.PathLike[str]) -> list[Path]:
    """The checkpoints in and below a folder, by suffix, sorted. An index stands for its shards."""
    with blaming(folder):
        os.scandir(folder).close()  # os.walk would pass over a folder that cannot be read
    candidates = {path for path in _visible_files(Path(folder)) if is_checkpoint_name(path.name)}
    for index in [path for path in candidates if shards.INDEX_SUFFIX.search(path.name)]:
        with suppress(ConvertError):  # reading the index will say what is wrong with it
            candidates -= set(shards.read_index(index).values())
    return sorted(candidates)
