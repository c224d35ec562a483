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

from bench import engines
from bench.accuracy import Errors, errors
from bench.cases import CASES, Case
from bench.sharing import holds_when_shared
from bench.workers import Worker

OURS = ("ours", *engines.STOCK_GRAPHS)
TARGETS = {"eager-fp16": 4, "compile-fp16": 2}  # a whole run of theirs, over ours
LEAST_GAIN = 1.2  # for which the folded norm is worth its code
REPEATS = 4  # CUDA graphs are captured on the second or third pass
ROUNDS = 5
ROUND_SECONDS = 0.1

_loaded: dict[str, engines.Pass] = {}  # in a worker


def load(setup: engines.Setup, names: list[str]) -> dict[str, Errors]:
    """Warm each engine up, and compare its passes. Whole runs differ in their samplers."""
    expected = None if setup.samples else engines.load("eager", setup)()
    found = {}
    for name in names:
        _loaded[name] = run = engines.load(name, setup)
        if expected is None:
            run()
        else:
            found[name] = errors([run() for _ in range(REPEATS)], expected)
    return found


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


def report(setup: engines.Setup, seconds: dict[str, float], found: dict[str, Errors]) -> bool:
    """Only a wrong result fails. A missed target is a finding."""
    wrong = [name for name in found if name in OURS and not found[name].hold(setup.case)]
    for name, own in seconds.items():
        ratio, note = own / seconds["ours"], str(found.get(name, ""))
        if setup.samples and name in TARGETS:
            note = (
                f"the target of {TARGETS[name]} is {'met' if ratio >= TARGETS[name] else 'missed'}"
            )
        verdict = "  FAILED" * (name in wrong)
        print(f"  {name:14}{own * 1e3:9.2f} ms{ratio:7.2f} of ours   {note}{verdict}")
    if "unfolded" in found and "portable" in found:
        gain = seconds["unfolded"] / seconds["portable"]
        if found["unfolded"] == found["portable"]:
            print("  no norm was folded")
        else:
            print(f"  folding is {gain:.2f} times as fast, and must be {LEAST_GAIN} to be kept")
    return not wrong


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
            work = ", a whole run" * setup.samples + ", with its gradient" * setup.case.pulls_back
            print(f"{setup.case.name} at batch {setup.case.batch}{work}")
            if loaded.exception():
                print(f"  FAILED: {loaded.exception()!r}")
            else:
                good &= report(setup, worker.call(time_by_turns), loaded.result())
    return good


def case(text: str) -> Case:
    name, batch, *rest = text.split(":")
    if name not in CASES or rest not in ([], ["gradient"]):
        raise argparse.ArgumentTypeError(f"{text} is no case; the names are {', '.join(CASES)}")
    return replace(CASES[name], batch=int(batch), pulls_back=bool(rest))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="+", type=case, metavar="CASE:BATCH[:gradient]")
    add("--device", default="cuda", help="ours; unless it is cuda, PyTorch runs on the CPU")
    peers = (*engines.STOCK_GRAPHS, *TARGETS)
    add("--peers", nargs="*", default=peers, choices=peers)
    add("--at-once", type=int, default=4, help="cases, of up to 20 GB each (default: %(default)s)")
    add("--folder", type=Path, help="keeps the generated models between runs")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--sampling", action="store_true", help="time whole default runs")
    instead("--shared", choices=("sound", "faulty"), help="what a busy device must show us to be")
    args = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    threads = max(len(os.sched_getaffinity(0)) // min(args.at_once, len(args.cases)), 1)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.folder or Path(scratch)).mkdir(exist_ok=True)
        setups = [
            engines.Setup(one, folder, threads, device=args.device, samples=args.sampling)
            for one in args.cases
        ]
        if args.shared:
            results = [holds_when_shared(setup, args.shared == "faulty") for setup in setups]
        else:
            groups = [setups[i : i + args.at_once] for i in range(0, len(setups), args.at_once)]
            results = [holds(group, args.peers) for group in groups]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
