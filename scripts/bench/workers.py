"""Engines in processes of their own, so that each has its own threads and its own peak memory."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from bench import engines

Result = TypeVar("Result")

SETTLING_SECONDS = 0.25  # an engine's idle threads spin for a while before they sleep
_loaded: list[engines.Pass] = []


def peak_megabytes(process: int | str = "self") -> float:
    """Not getrusage, which counts the memory of the parent process too."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(peak[1]) * 1024 / 1e6 if peak else float("nan")


def _load(engine: str, setup: engines.Setup) -> NDArray[Any]:
    _loaded.append(engines.load(engine, setup))
    _loaded[0]()
    return _loaded[0]()


def timed(run: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    run(*arguments, **options)
    return time.perf_counter() - started


def _time_pass() -> float:
    return timed(_loaded[0])


class Worker(ProcessPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))

    def call(self, function: Callable[..., Result], *args: object) -> Result:
        return self.submit(function, *args).result()

    def load(self, engine: str, setup: engines.Setup) -> NDArray[Any]:
        """Load and warm up the engine, and give its output."""
        return self.call(_load, engine, setup)

    def peak_megabytes(self) -> float:
        return self.call(peak_megabytes)

    def time_pass(self) -> float:
        time.sleep(SETTLING_SECONDS)
        return self.call(_time_pass)


def apart(function: Callable[..., Result], *args: object) -> Result:
    with Worker() as worker:
        return worker.call(function, *args)
