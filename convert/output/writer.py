"""Streams tensors into a GGUF file, holding a few pieces in memory at a time."""

import math
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np

from convert.containers import crc
from convert.containers.descriptor import TensorDescriptor
from convert.networks.program import Key
from convert.output import checksums
from convert.output.pieces import Output
from convert.output.regrouping import pieces_of

Progress = Callable[[int, int], None]  # bytes written, and bytes in all

_ALIGNMENT = gguf.GGUF_DEFAULT_ALIGNMENT
_MAX_THREADS = 4  # more gain little against the interpreter lock, and each costs memory
_TASK_ELEMENTS = 1 << 20
_VALUE_TYPES = {
    bool: gguf.GGUFValueType.BOOL,
    int: gguf.GGUFValueType.UINT32,
    float: gguf.GGUFValueType.FLOAT32,
    str: gguf.GGUFValueType.STRING,
}


def data_bytes(output: Output) -> int:
    block, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[output.type.upper()]]
    return math.prod(output.tensor.shape) // block * block_bytes


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _write_header(
    path: Path,
    architecture: str,
    file_type: str,
    metadata: Mapping[str, Key],
    outputs: Sequence[Output],
) -> None:
    with closing(gguf.GGUFWriter(path, architecture)) as writer:
        writer.add_file_type(
            gguf.LlamaFileType["ALL_F32" if file_type == "f32" else f"MOSTLY_{file_type.upper()}"]
        )
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        for key, value in metadata.items():
            if isinstance(value, list):
                element = (
                    gguf.GGUFValueType.FLOAT64
                    if isinstance(value[0], float)
                    else _VALUE_TYPES[type(value[0])]
                )
                writer.add_key_value(key, value, gguf.GGUFValueType.ARRAY, element)
            else:
                writer.add_key_value(key, value, _VALUE_TYPES[type(value)])
        for output in outputs:
            stored = gguf.GGMLQuantizationType[output.type.upper()]
            tensor = output.tensor
            writer.add_tensor_info(
                tensor.name, tensor.shape, np.dtype(np.float32), data_bytes(output), stored
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()


Task = list[tuple[Output, TensorDescriptor, int]]  # with the piece's position in the file
Written = tuple[str, int, int]  # of a piece: its tensor's name, its bytes and their CRC


def _tasks(outputs: Sequence[Output], path: Path, position: int) -> Iterator[Task]:
    task: Task = []
    elements = 0
    for output in outputs:
        size, count, done = data_bytes(output), sum(part.size for part in output.tensor.parts), 0
        parts = output.tensor.parts if count else ()
        for piece in (piece for part in parts for piece in pieces_of(part, path)):
            task.append((output, piece, position + size * done // count))
            done += piece.size
            elements += piece.size + 4096  # even a tiny piece takes time
            if elements >= _TASK_ELEMENTS:
                yield task
                task, elements = [], 0
        position += _padded(size)
    yield task


def _run(path: Path, task: Task) -> list[Written]:
    written = []
    with path.open("r+b") as file:
        for output, piece, position in task:
            data = output.encode(piece).data
            file.seek(position)
            written.append((output.tensor.name, file.write(data), zlib.crc32(data)))
    return written


def write_gguf(
    path: Path,
    architecture: str,
    file_type: str,
    metadata: Mapping[str, Key],
    outputs: Sequence[Output],
    progress: Progress | None = None,
) -> None:
    sources = {part.readable_storage() for output in outputs for part in output.tensor.parts}
    crcs = {output.tensor.name: 0 for output in outputs}
    if has_checksums := architecture == "adm":
        metadata = {checksums.KEY: [0] * (1 + len(crcs)), **metadata}
    _write_header(path, architecture, file_type, metadata, outputs)
    start = _padded(path.stat().st_size)
    sizes = [data_bytes(output) for output in outputs]
    os.truncate(path, start + sum(map(_padded, sizes)))

    # glibc gives freed arrays back to the system, and faults them in again for the next piece,
    # until it has seen a larger one freed. That more than doubled the time.
    np.empty(30 << 20, np.uint8)
    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[list[Written]]] = deque()
    written, total = 0, sum(sizes)

    def finish_oldest() -> None:
        nonlocal written
        for name, size, piece_crc in running.popleft().result():
            crcs[name] = crc.combine(crcs[name], piece_crc, size)
            written += size
        if progress:
            progress(written, total)

    try:
        for task in _tasks(outputs, path, start):
            running.append(pool.submit(_run, path, task))
            if len(running) > 4 * threads:
                finish_oldest()
        while running:
            finish_oldest()
    finally:
        pool.shutdown(cancel_futures=True)
    for storage in sources:
        storage.verify()
    if has_checksums:
        entries = ((output.tensor.name, output.type, output.tensor.shape) for output in outputs)
        checksums.fill_in(path, checksums.of_header(metadata, entries), crcs)
