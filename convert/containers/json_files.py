"""JSON objects of a bounded size."""

import json
from pathlib import Path
from typing import Any

from convert.containers import limits
from convert.plumbing.errors import ConvertError, DamagedError, blaming


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        for key, value in pairs:
            if merged[key] is not value and merged[key] != value:
                raise ConvertError(f"the key '{key}' is given twice, differently; remove one")
    return merged


def parse_object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data, object_pairs_hook=_without_conflicts)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"the JSON is malformed ({error})") from error
    if not isinstance(value, dict):
        raise DamagedError("the JSON is not an object")
    return value


def read_object(path: Path) -> dict[str, Any]:
    with blaming(path):
        limits.require(path.stat().st_size, limits.INDEX_BYTES, "its size in bytes")
        return parse_object(path.read_bytes())
