"""What the commands print: a conversion's summary, a checkpoint's listing, a GGUF file's facts."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from convert.containers.checkpoint import read_checkpoint
from convert.containers.gguf_files import is_gguf, read_gguf
from convert.conversion import Summary
from convert.families.selection import select_network, under_key
from convert.output import about
from convert.plumbing.atomic import StrPath
from convert.plumbing.errors import ConvertError, blaming
from convert.settings.values import Flags, spell
from convert.sources.locate import locate_checkpoint


def _size(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.2f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _table(rows: list[tuple[str, str, str]], indent: str = "") -> list[str]:
    first, second = (min(80, max((len(row[i]) for row in rows), default=0)) for i in (0, 1))
    return [f"{indent}{a:{first}}  {b:{second}}  {c}" for a, b, c in rows]


def _settings_table(settings: Flags) -> list[str]:
    return _table([(name, spell(s.value), s.origin) for name, s in settings.items()], "  ")


def _sizes(bytes_by_type: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {_size(size)}" for name, size in bytes_by_type.items())


def summary_lines(summary: Summary) -> list[str]:
    types = _sizes(summary.bytes_by_type)
    return [
        f"{summary.model}: {summary.parameters:,} parameters in {summary.tensors:,} tensors",
        f"weights: {summary.source}" + (f", under '{summary.key}'" if summary.key else ""),
        *_settings_table(summary.settings),
        *(f"note: {note}" for note in summary.notes),
        f"wrote {summary.target}: {_size(summary.target_bytes)} ({types}) from "
        f"{_size(summary.source_bytes)}",
    ]


@dataclass(frozen=True)
class ListedTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    unreadable: str | None


@dataclass(frozen=True)
class Listing:
    source: str
    architecture: str | None
    notes: list[str]  # how the network was chosen, or why there is none
    tensors: list[ListedTensor]


def list_checkpoint(source: StrPath, key: str | None) -> Listing:
    path, choice = locate_checkpoint(source)
    if is_gguf(path):
        keys, stored = read_gguf(path)
        listed = [ListedTensor(tensor.name, tensor.type, tensor.shape, None) for tensor in stored]
        described = keys.get("general.description", keys.get("general.architecture"))
        return Listing(str(path), str(described), ["`adm info` tells more of a GGUF file"], listed)
    everything = read_checkpoint(path)
    with blaming(path):
        chosen = under_key(everything, key or None)
    try:
        selected = select_network(everything, key)
        architecture, notes = selected.describe(), selected.notes
    except ConvertError as error:
        architecture, notes = None, [str(error)]
    tensors = [ListedTensor(t.name, t.dtype, t.shape, t.unreadable) for t in chosen.values()]
    return Listing(str(path), architecture, [*choice, *notes], tensors)


def listing_lines(listing: Listing) -> list[str]:
    rows = [
        (t.name or "''", t.dtype, f"{t.shape} {t.unreadable or ''}".rstrip())
        for t in listing.tensors
    ]
    return [
        *_table(rows),
        f"{len(rows):,} tensors; architecture: {listing.architecture or 'not recognised'}",
        *(f"note: {note}" for note in listing.notes),
    ]


@dataclass(frozen=True)
class Description:
    """What a GGUF file says of itself."""

    texts: dict[str, str]  # such as its name, source and licence
    kind: str  # empty if the runner has no use for the file
    format_version: int | None
    parameters: int
    bytes_by_type: dict[str, int]
    settings: Flags

    def lines(self, more: Mapping[str, object]) -> list[str]:
        facts = {
            **{name.removeprefix("general."): text for name, text in self.texts.items()},
            "format version": self.format_version or "none; this is no model of adm-gguf's",
            **more,
            "parameters": f"{self.parameters:,}",
            "weights": _sizes(self.bytes_by_type),
        }
        rows = [(k.replace("_", " ").replace(".", " "), str(v)) for k, v in facts.items()]
        title = ["settings, and where each came from:"] if self.settings else []
        return [
            *(f"{name:26}{text}" for name, text in rows),
            *title,
            *_settings_table(self.settings),
        ]


def describe_gguf(path: StrPath) -> Description:
    with blaming(path):
        Path(path).stat()
        if not is_gguf(Path(path)):
            raise ConvertError("not a GGUF file; if it is a checkpoint, `adm convert` makes one")
    keys, tensors = read_gguf(Path(path))
    sizes: Counter[str] = Counter()
    for tensor in tensors:
        sizes[tensor.type] += tensor.data.size
    version = keys.get("adm.format_version")
    return Description(
        texts={
            k: v
            for k, v in keys.items()
            if isinstance(v, str) and k.startswith(("general.", "converter."))
        },
        kind=str(keys.get("adm.kind", "")),
        format_version=version if isinstance(version, int) else None,
        parameters=sum(math.prod(tensor.shape) for tensor in tensors),
        bytes_by_type=dict(sizes.most_common()),
        settings=about.settings_in(keys),
    )
