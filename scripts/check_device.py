#!/usr/bin/env python3
"""Compare full-size networks on a GPU with PyTorch's on the spot, and time them beside it.

Time on a GPU may be scarce, so several cases load and compile at once. They are then timed one
after the other, and each line is printed as soon as it is known.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from bench import engines
from bench.cases import CASES
from bench.workers import Worker

USUAL = (
    *(
        f"{name}:{batch}"
        for name in ("64x64_diffusion", "256x256_diffusion_uncond")
        for batch in (1, 8)
    ),
    *("ffhq_10m:1", "128x128_diffusion:1", "512x512_diffusion:1", "cifar10_uncond_50M_500K:64"),
    "256x256_classifier:1",
)
PEERS = ("ours-cuda", "eager-fp16", "compile-fp16")
TOLERANCE = 3e-2  # of a pass, as in the tests; a gradient gets three times that
REPEATS = 20  # of a pass that is checked, while other cases keep the GPU busy
ROUNDS = 5
ROUND_SECONDS = 0.1

_loaded: dict[str, engines.Pass] = {}  # in a worker


def load(setup: engines.Setup, names: list[str]) -> dict[str, float]:
    """Warm each engine up, and give its worst error against PyTorch in float32."""
    expected = engines.load("eager", setup)()
    errors = {}
    for name in names:
        _loaded[name] = run = engines.load(name, setup)
        # CUDA graphs are captured on the second or third pass, and a race shows only now and then.
        passes = range(REPEATS if name.startswith("ours") else 3)
        misses = [np.linalg.norm(run() - expected) / np.linalg.norm(expected) for _ in passes]
        errors[name] = float(np.max(misses))
    return errors


def time_by_turns() -> dict[str, float]:
    """The median seconds of each loaded engine's pass."""
    seconds: dict[str, list[float]] = {name: [] for name in _loaded}
    for _ in range(ROUNDS):
        for name, run in _loaded.items():
            end = time.perf_counter() + ROUND_SECONDS
            while (started := time.perf_counter()) < end:
                run()
                seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in seconds.items()}


def holds(setups: list[engines.Setup], peers: list[str]) -> bool:
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in setups]
        makers = {s.case.name: (s, worker) for s, worker in zip(setups, workers, strict=True)}
        for made in [w.submit(s.case.gguf, s.folder, s.weight_type) for s, w in makers.values()]:
            made.result()
        loads = [
            worker.submit(load, s, ["ours", *(p for p in peers if engines.applies(p, s.case))])
            for s, worker in zip(setups, workers, strict=True)
        ]
        failures = [loaded.exception() for loaded in loads]  # nothing is timed before all are idle
        good = not any(failures)
        for setup, worker, loaded in zip(setups, workers, loads, strict=True):
            print(f"{setup.case.name} at batch {setup.case.batch}", flush=True)
            if loaded.exception():
                print(f"  FAILED: {loaded.exception()!r}", flush=True)
                continue
            seconds = worker.call(time_by_turns)
            tolerance = TOLERANCE * (3 if setup.case.is_classifier else 1)
            for name, error in loaded.result().items():
                wrong = name.startswith("ours") and not error <= tolerance
                good &= not wrong
                times = f"{seconds[name] * 1e3:9.2f} ms{seconds[name] / seconds['ours']:7.2f}"
                verdict = "  FAILED" if wrong else ""
                print(f"  {name:14}{times} of ours   error {error:.1e}{verdict}", flush=True)
    return good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=USUAL, metavar="CASE:BATCH", help="default: %(default)s")
    add("--device", default="cuda", help="ours; unless it is cuda, PyTorch runs on the CPU")
    add("--peers", nargs="*", default=PEERS, choices=PEERS)
    add("--at-once", type=int, default=3, help="cases, of up to 12 GB each (default: %(default)s)")
    args = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    threads = max(len(os.sched_getaffinity(0)) // min(args.at_once, len(args.cases)), 1)
    with tempfile.TemporaryDirectory() as folder:
        setups = [
            engines.Setup(
                replace(CASES[name], batch=int(batch)), Path(folder), threads, device=args.device
            )
            for name, batch in (case.split(":") for case in args.cases)
        ]
        groups = [setups[i : i + args.at_once] for i in range(0, len(setups), args.at_once)]
        results = [holds(group, args.peers) for group in groups]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
