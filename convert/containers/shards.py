"""The index of a sharded checkpoint, which maps each tensor to a file beside it."""

import os
import re
from pathlib import Path, PureWindowsPath

from convert.containers import json_files, limits
from convert.plumbing.errors import ConvertError, DamagedError

INDEX_SUFFIX = re.compile(r"\.index(\.\w+)?\.json$", re.IGNORECASE)  # perhaps with a variant


def is_json(head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def _shard_path(folder: Path, name: str) -> Path:
    parts = PureWindowsPath(name)  # which knows both kinds of slash
    if parts.parts and not parts.anchor and ".." not in parts.parts and name.isprintable():
        path = folder.joinpath(*parts.parts)
        home = Path(os.path.realpath(folder))
        # The files of a Hugging Face snapshot are links into its own blobs, or the cache's.
        snapshots = [above for above in home.parents if above.name == "snapshots"]
        blobs = [owner / "blobs" for above in snapshots for owner in above.parents[:2]]
        target = Path(os.path.realpath(path))
        if any(target.is_relative_to(os.path.realpath(root)) for root in (home, *blobs)):
            return path
    raise ConvertError(
        f"the shard '{name}' lies outside the index's folder; move it there and correct the index"
    )


def read_index(path: Path) -> dict[str, Path]:
    """The shard of each tensor."""
    weight_map = json_files.read_object(path).get("weight_map")
    if weight_map is None:
        raise ConvertError(
            "this JSON file is neither a checkpoint nor an index of shards; name the weights, or "
            "the model's folder"
        )
    if not isinstance(weight_map, dict) or not all(isinstance(v, str) for v in weight_map.values()):
        raise DamagedError("the weight_map does not map tensors to files")
    limits.require(len(weight_map), limits.TENSORS, "the number of its tensors")
    limits.require(len(set(weight_map.values())), limits.SHARDS, "the number of its shards")
    shards = {name: _shard_path(path.parent, name) for name in dict.fromkeys(weight_map.values())}
    return {tensor: shards[name] for tensor, name in weight_map.items()}
