"""Conversion, beside the script that people usually write."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.cases import Case
from bench.workers import apart

# It keeps PyTorch's layout, in which a kernel's rows are too short for blocks; so, as such scripts
# do, it flattens each kernel to quantise it.
_USUAL_SCRIPT = """
import sys, gguf, numpy, torch
source, target, kind = sys.argv[1:]
writer = gguf.GGUFWriter(target, "adm")
for name, tensor in torch.load(source).items():
    values = tensor.numpy()
    if values.ndim > 1 and kind == "q8_0" and values[0].size % 32 == 0:
        stored = gguf.GGMLQuantizationType.Q8_0
        blocks = gguf.quantize(values.reshape(len(values), -1), stored)
        writer.add_tensor(name, blocks, raw_dtype=stored)
    else:
        writer.add_tensor(name, values.astype(numpy.float16) if values.ndim > 1 else values)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
"""


def _measure(arguments: list[str | Path], target: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status != 0:
        raise SystemExit(f"the conversion failed: {arguments[:2]}")
    target.unlink()
    return seconds, usage.ru_maxrss * 1024 / 1e6


def compare_conversion(case: Case, folder: Path, rounds: int) -> None:
    source, target = apart(case.checkpoint, folder), folder / "converted.gguf"
    print(f"\nconverting {case.name}, {source.stat().st_size / 1e6:.0f} MB, from a warm cache")
    for kind in ("f16", "q8_0"):
        commands: list[list[str | Path]] = [
            ["-c", _USUAL_SCRIPT, source, target, kind],
            ["-m", "convert", source, target, "--type", kind, "--quiet"],
        ]
        runs = [[_measure(command, target) for command in commands] for _ in range(rounds)]
        usual, ours = (
            (statistics.median(s for s, _ in side), max(mb for _, mb in side))
            for side in zip(*runs, strict=True)
        )
        print(
            f"{kind}: the usual script {usual[0]:.2f} s in {usual[1]:.0f} MB, ours "
            f"{ours[0]:.2f} s in "
            f"{ours[1]:.0f} MB: {usual[0] / ours[0]:.2f} times as fast",
            flush=True,
        )
