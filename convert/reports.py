"""What the command line prints: the summary of a conversion, and the listing of a checkpoint."""

from dataclasses import dataclass

from convert.architectures.description import describe_network
from convert.architectures.flags import spell
from convert.containers.checkpoint import read_checkpoint
from convert.conversion import Summary
from convert.families.selection import select_network, under_key
from convert.plumbing.atomic import StrPath
from convert.plumbing.errors import ConvertError, blaming
from convert.sources.locate import locate_checkpoint


def _size(count: int) -> str:
    unit, power = next(
        (u, p) for u, p in (("GB", 9), ("MB", 6), ("kB", 3)) if count >= 10**p or p == 3
    )
    return f"{count / 10**power:.{2 if unit == 'GB' else 1}f} {unit}"


def _table(rows: list[tuple[str, str, str]], indent: str = "") -> list[str]:
    first, second = (min(80, max((len(row[i]) for row in rows), default=0)) for i in (0, 1))
    return [f"{indent}{a:{first}}  {b:{second}}  {c}" for a, b, c in rows]


def summary_lines(summary: Summary) -> list[str]:
    settings = [(name, spell(s.value), s.origin) for name, s in summary.settings.items()]
    types = ", ".join(f"{name} {_size(size)}" for name, size in summary.bytes_by_type.items())
    return [
        f"{summary.model}: {summary.parameters:,} parameters in {summary.tensors:,} tensors",
        f"weights: {summary.source}" + (f", under '{summary.key}'" if summary.key else ""),
        *_table(settings, indent="  "),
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
    everything = read_checkpoint(path)
    with blaming(path):
        chosen = under_key(everything, key or None)
    try:
        network = select_network(everything, key)
        architecture, notes = describe_network(network), list(network.notes)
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
