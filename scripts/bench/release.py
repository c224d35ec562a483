"""An earlier release as a peer. It runs in a Python of its own, on files that it converted."""

import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.cases import Case
from bench.engines import Setup
from bench.workers import SETTLING_SECONDS, peak_megabytes

_SERVER = """
import sys, time, numpy, runtime_bridge
path, kind, threads = sys.argv[1:]
network = getattr(runtime_bridge, kind)(path, "cpu", int(threads))
run = network.gradient if kind == "Classifier" else network.forward
inputs = list(numpy.load("inputs.npz").values())
run(*inputs)
numpy.save("output.npy", run(*inputs))
print(flush=True)
for _ in sys.stdin:
    started = time.perf_counter()
    run(*inputs)
    print(time.perf_counter() - started, flush=True)
"""


def released_gguf(python: Path, case: Case, folder: Path) -> Path:
    path = case.file(folder, ".released.gguf")
    if not path.exists():
        command = [python, "-m", "convert", case.checkpoint(folder), path, "--quiet"]
        subprocess.run(list(map(str, command)), check=True, cwd=folder)
    return path


class Release:
    """It serves where a Worker does."""

    def __init__(self, python: Path) -> None:
        self._python = python

    def load(self, _engine: str, setup: Setup) -> NDArray[Any]:
        np.savez(setup.folder / "inputs.npz", *setup.case.inputs())
        path = released_gguf(self._python, setup.case, setup.folder)
        kind = "Classifier" if setup.case.is_classifier else "Model"
        command = [self._python, "-c", _SERVER, path, kind, setup.threads]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process: Any = subprocess.Popen(list(map(str, command)), cwd=setup.folder, **pipes)
        self._process = process
        self._process.stdout.readline()
        return np.asarray(np.load(setup.folder / "output.npy"))

    def time_pass(self) -> float:
        time.sleep(SETTLING_SECONDS)
        self._process.stdin.write(b"\n")
        return float(self._process.stdout.readline())

    def peak_megabytes(self) -> float:
        return peak_megabytes(self._process.pid)

    def __enter__(self) -> "Release":
        return self

    def __exit__(self, *_exception: object) -> None:
        self._process.communicate()
