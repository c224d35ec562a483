"""What pickle.dump writes of tensors, as NVlabs/edm uses it: each storage is a whole legacy file.

Those are cut out before the pickle is read, so that none is ever held in memory.
"""

import pickletools
from collections.abc import Iterator
from typing import BinaryIO

from convert.containers import limits, torch_legacy
from convert.containers.pickle_scan import LENGTH_WIDTHS
from convert.containers.storage import FileStorage, Storage, Window
from convert.containers.torch_pickle import Saved
from convert.containers.unpickle import unpickle
from convert.plumbing.errors import ConvertError, DamagedError, TruncatedError

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_NO_STORAGES = "this is a plain pickle; load it in Python, and write it with torch.save"


def is_pickle(head: bytes) -> bool:
    return head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def _pieces(file: FileStorage, stream: BinaryIO) -> Iterator[bytes | Window]:
    """Each opcode with its argument, or in its place the legacy file that is its argument."""
    kept = 0
    for _ in range(limits.PICKLE_OPCODES):
        piece = stream.read(1)
        if piece not in _OPCODES:
            raise DamagedError("the pickle is malformed") if piece else TruncatedError
        opcode = _OPCODES[piece]
        length = opcode.arg.n if opcode.arg else 0
        if length in LENGTH_WIDTHS:
            piece += stream.read(LENGTH_WIDTHS[length])
            length = int.from_bytes(piece[1:], "little")
        if length > 8 and (start := stream.tell()) + length > file.size:
            raise TruncatedError
        if length > 8 and "BYTES" in opcode.name:
            is_storage = torch_legacy.is_legacy(stream.read(min(length, 32)))
            stream.seek(start + length * is_storage)
            if is_storage:
                yield Window(file, start, length)
                continue
        limits.require(kept + length, limits.PICKLE_BYTES, "the size in bytes of its pickle")
        if length == pickletools.UP_TO_NEWLINE:
            for _line in range(2 if opcode.name in ("GLOBAL", "INST") else 1):
                piece += stream.readline(limits.PICKLE_BYTES)
        elif length:
            piece += stream.read(length)
        kept += len(piece)
        if opcode.name != "FRAME":  # its length counted what is cut out
            yield piece
        if opcode.name == "STOP":
            return
    limits.require(limits.PICKLE_OPCODES + 1, limits.PICKLE_OPCODES, "the number of its opcodes")


def read_pickle(file: FileStorage) -> Saved:
    """Each storage becomes a persistent id, as in the other containers."""
    rest = bytearray()
    cuts: list[tuple[int, Window]] = []
    with file.path.open("rb") as stream:
        for piece in _pieces(file, stream):
            if isinstance(piece, bytes):
                rest += piece
            else:
                cuts.append((len(rest), piece))
                limits.require(len(cuts), limits.TENSORS, "the number of its storages")
    if not cuts:
        raise ConvertError(_NO_STORAGES)
    storages: dict[str, Storage] = {}
    parts: list[bytes | bytearray] = []
    done = 0
    for key, (position, embedded) in enumerate(cuts):
        record, storages[str(key)] = torch_legacy.read_lone_storage(embedded)
        # In protocol 0, which adds nothing to the memo: ("storage", class, key, None, count).
        persistent_id = f"(Vstorage\nctorch\n{record.dtype}\nV{key}\nNI{record.count}\ntQ"
        parts += rest[done:position], persistent_id.encode()
        done = position
    return Saved(unpickle(b"".join([*parts, rest[done:]])).value, torch_legacy.finder(storages))
